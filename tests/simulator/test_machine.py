"""The simulator runs right kernels, and names the fault in each wrong one."""

import numpy as np
import pytest
from cuda_driver import Driver, DriverError, Launch, TensorMap
from harness import BUILD
from layout_probes import descriptor
from ptx_text import kernel, registers, store_registers, wait_for

REPEATS = 12  # each launch draws other orders
STORE = (
    "mad.lo.u32 %index, %block, 256, %thread; mad.wide.u32 %at, %index, 4, %out; st.global.b32 [%at], %r0;"
)
MINE = "mad.lo.u32 %place, %thread, 4, %shared;"


@pytest.fixture(scope="module")
def driver():
    with pytest.MonkeyPatch.context() as patch:
        for name in ["CUDA", "HAZARDS", "MULTIPROCESSORS"]:
            patch.delenv(f"TILE_SIM_{name}", raising=False)
        return Driver(BUILD / "lib/libtile_cuda_sim.so")


def simple(body, threads=64, blocks=1, shared_bytes=1024, **options):
    arguments = [bytes(1024 * blocks), np.arange(256, dtype=np.uint32).tobytes()]
    return Launch(kernel(body, **options), arguments, threads, blocks, shared_bytes)


def words(driver, launch):
    """The output, which must be the same in every order."""
    results = {driver.run(launch)[0] for _ in range(REPEATS)}
    assert len(results) == 1
    return np.frombuffer(results.pop(), np.uint32).reshape(-1, 256)[:, : launch.threads]


def always_fails(driver, launch, message):
    for _ in range(REPEATS):
        with pytest.raises(DriverError, match=message):
            driver.run(launch)


def without(launch, old, new=""):
    assert old in launch.ptx
    launch.ptx = launch.ptx.replace(old, new)
    return launch


def test_lanes_leave_a_loop_apart_and_meet_at_a_shuffle(driver):
    body = f"""mov.u32 %r1, 0; mov.u32 %r2, 0;
loop: add.u32 %r1, %r1, %r2; add.u32 %r2, %r2, 1; setp.le.u32 %p0, %r2, %thread; @%p0 bra loop;
shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1; {STORE}"""
    other = np.arange(64) ^ 1
    assert (words(driver, simple(body)) == other * (other + 1) // 2).all()


def test_a_lock_passes_among_lanes_warps_and_blocks(driver):
    body = """lock: atom.acquire.gpu.global.cas.b32 %r1, [%out+4], 0, 1; setp.ne.u32 %p0, %r1, 0;
@%p0 bra lock;
ld.volatile.global.u32 %r2, [%out]; add.u32 %r2, %r2, 1; st.volatile.global.u32 [%out], %r2;
st.release.gpu.global.u32 [%out+4], 0;"""
    assert words(driver, simple(body, blocks=3))[0, 0] == 192


def grid_barrier(blocks):
    body = f"""@%first red.global.add.u32 [%in], 1;
spin: ld.acquire.gpu.global.u32 %r0, [%in]; setp.lt.u32 %p0, %r0, {blocks}; @%p0 bra spin; {STORE}"""
    return simple(body, threads=1, blocks=blocks, shared_bytes=120_000)


def test_blocks_wait_for_each_other_only_while_they_fit(driver):
    assert (words(driver, grid_barrier(132)) == 132).all()
    with pytest.raises(DriverError, match=r"(?s)deadlock.*ld\.acquire"):
        driver.run(grid_barrier(133))


def test_calls_tables_local_memory_and_indexed_branches(driver):
    body = f""".local .align 4 .b8 depot[8];
st.local.u32 [depot+4], %thread; mov.u64 %d0, depot; cvta.local.u64 %d0, %d0; ld.u32 %r1, [%d0+4];
{{ .param .b32 sent; .param .b32 received; st.param.b32 [sent], %r1;
call.uni (received), choose, (sent); ld.param.b32 %r0, [received]; }} {STORE}"""
    launch = simple(body)
    header = ".func (.param .b32 result) choose(.param .b32 value)"
    launch.ptx = launch.ptx.replace(".visible", f".global .u32 table[2] = {{7, 9}};\n{header};\n.visible")
    launch.ptx += f"""{header} {{ .reg .b32 %r<3>;
ld.param.b32 %r0, [value]; and.b32 %r1, %r0, 1;
targets: .branchtargets even, odd; brx.idx %r1, targets;
even: st.param.b32 [result], %r0; ret;
odd: ld.global.u32 %r2, [table+4]; st.param.b32 [result], %r2; ret; }}"""
    assert (words(driver, launch) == np.where(np.arange(64) % 2, 9, np.arange(64))).all()


def test_memory_and_registers_start_poisoned(driver):
    for body in ["ld.shared.b32 %r0, [%shared];", ""]:
        assert np.isnan(words(driver, simple(body + STORE)).view(np.float32)).all()


def exchange(distance):
    sync = "bar.sync 0;" if distance >= 32 else "bar.warp.sync -1;"
    return simple(f"""{MINE} st.shared.b32 [%place], %thread; /* filled */ {sync}
xor.b32 %r1, %place, {4 * distance}; ld.shared.b32 %r0, [%r1]; /* drained */ {sync}
st.shared.b16 [%place+2], 1; {STORE}""")


@pytest.mark.parametrize("distance", [1, 32])
def test_each_barrier_of_an_exchange_is_needed(driver, distance):
    assert (words(driver, exchange(distance)) == np.arange(64) ^ distance).all()
    for place in ["filled", "drained"]:
        always_fails(driver, without(exchange(distance), f"/* {place} */", "//"), "race on byte")


@pytest.mark.parametrize("distance", [1, 32])
def test_a_block_needs_barriers_for_global_memory_too(driver, distance):
    def through_global():
        launch = without(exchange(distance), MINE, "mad.wide.u32 %d0, %thread, 4, %in;")
        launch = without(launch, "xor.b32 %r1, %place", "xor.b64 %d1, %d0")
        launch.ptx = launch.ptx.replace("[%place", "[%d0").replace("[%r1]", "[%d1]")
        return without(launch, ".shared.b", ".global.b")

    assert (words(driver, through_global()) == np.arange(64) ^ distance).all()
    for place in ["filled", "drained"]:
        always_fails(driver, without(through_global(), f"/* {place} */", "//"), "race on global memory")


def test_threads_may_write_the_same_value(driver):
    body = f"st.shared.b32 [%shared], VALUE; ld.shared.b32 %r0, [%shared]; {STORE}"
    assert (words(driver, simple(body.replace("VALUE", "5"))) == 5).all()
    always_fails(driver, simple(body.replace("VALUE", "%thread")), "race.*write after the write")


def test_a_barrier_counts_and_ignores_warps_that_exited(driver):
    body = f"""setp.ge.u32 %p0, %thread, 64; @%p0 exit;
setp.lt.u32 %p1, %thread, 41; bar.red.popc.u32 %r0, 1, %p1; {STORE}"""
    assert (words(driver, simple(body, threads=96))[0, :64] == 41).all()


def async_copies():
    return simple(f"""{MINE} mad.wide.u32 %d0, %thread, 4, %in; and.b32 %r3, %thread, 1; shl.b32 %r3, %r3, 2;
cp.async.ca.shared.global [%place], [%d0], 4, %r3; cp.async.commit_group;
cp.async.ca.shared.global [%place+512], [%d0], 4; cp.async.commit_group;
cp.async.wait_group 1; ld.shared.b32 %r0, [%place]; {STORE}""")


def test_a_copy_fills_with_zeros_and_exists_only_after_its_wait(driver):
    assert (words(driver, async_copies()) == np.arange(64) * (np.arange(64) % 2)).all()
    always_fails(
        driver, without(async_copies(), "wait_group 1", "wait_group 2"), "race.*asynchronous.*cp.async"
    )


def test_copies_arrive_at_an_mbarrier(driver):
    launch = simple(f"""{MINE} mad.wide.u32 %d0, %thread, 4, %in;
@%first mbarrier.init.shared.b64 [%shared+512], 64; bar.sync 0;
cp.async.ca.shared.global [%place], [%d0], 4; cp.async.mbarrier.arrive.noinc.shared.b64 [%shared+512];
{wait_for("%shared+512", 0)} xor.b32 %place, %place, 128; ld.shared.b32 %r0, [%place]; {STORE}""")
    assert (words(driver, launch) == np.arange(64) ^ 32).all()


CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"


def test_blocks_of_a_cluster_read_each_other(driver):
    body = f"""{MINE} st.shared.b32 [%place], %block; {CLUSTER_SYNC}
mov.u32 %r1, %cluster_ctarank; xor.b32 %r1, %r1, 1; mapa.shared::cluster.u32 %r2, %place, %r1;
ld.shared::cluster.b32 %r0, [%r2]; {STORE} /* last */ {CLUSTER_SYNC}"""
    launch = simple(body, blocks=4, directives=".reqnctapercluster 2")
    assert (words(driver, launch).T == [1, 0, 3, 2]).all()
    always_fails(driver, without(launch, "/* last */", "//"), "has exited|exits without waiting")


def test_a_remote_store_exists_once_its_mbarrier_says_so(driver):
    wait = wait_for("%shared+512", 0)
    body = f"""@%first mbarrier.init.shared.b64 [%shared+512], 1; {CLUSTER_SYNC}
@%first mbarrier.arrive.expect_tx.shared.b64 _, [%shared+512], 256;
{MINE} mov.u32 %r1, %cluster_ctarank; xor.b32 %r1, %r1, 1;
mapa.shared::cluster.u32 %r2, %place, %r1; mapa.shared::cluster.u32 %r3, %shared, %r1;
st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r2], %block, [%r3+512];
{wait} ld.shared.b32 %r0, [%place]; {STORE}"""
    launch = simple(body, blocks=4, directives=".reqnctapercluster 2")
    assert (words(driver, launch).T == [1, 0, 3, 2]).all()
    always_fails(driver, without(launch, wait), "race|has exited|exits without waiting")


STEPS = 5
LEFT, RIGHT = (
    np.random.default_rng(0).integers(-3, 4, (rows, 16 * STEPS)).astype(np.float16) for rows in (64, 8)
)


def pipeline():
    """Two blocks, each with a ring of two slots. Each producer multicasts half of A; threads store B."""
    full, empty, right = "%r21+4096", "%r21+4112", 4352
    slot = "and.b32 %r22, %r20, 1; mad.lo.u32 %r21, %r22, 8, %shared; bfe.u32 %r23, %r20, 1, 1;"
    again = f"add.u32 %r20, %r20, 1; setp.lt.u32 %p1, %r20, {STEPS}; @%p1 bra"
    body = f"""mov.u32 %r20, 0; mov.u32 %r30, %cluster_ctarank;
@%first mbarrier.init.shared.b64 [%shared+4096], 1; @%first mbarrier.init.shared.b64 [%shared+4104], 1;
@%first mbarrier.init.shared.b64 [%shared+4112], 2; @%first mbarrier.init.shared.b64 [%shared+4120], 2;
setp.lt.u32 %p2, %thread, {16 * STEPS}; mad.wide.u32 %at, %thread, 16, %in;
mad.lo.u32 %place, %thread, 16, %shared;
@%p2 ld.global.v4.b32 {registers(8, 4)}, [%at+{LEFT.nbytes}];
@%p2 st.shared.v4.b32 [%place+{right}], {registers(8, 4)};
fence.proxy.async; /* ready */ {CLUSTER_SYNC}
setp.lt.u32 %p0, %thread, 128; @%p0 bra consumer;
setmaxnreg.dec.sync.aligned.u32 40; setp.ne.u32 %p0, %thread, 128; @%p0 bra done;
produce: {slot} xor.b32 %r23, %r23, 1; {wait_for(empty, "%r23")}
mbarrier.arrive.expect_tx.shared.b64 _, [{full}], 2048;
mad.lo.u32 %r24, %r22, 2, %r30; mad.lo.u32 %r24, %r24, 1024, %shared;
shl.b32 %r25, %r20, 4; shl.b32 %r26, %r30, 5;
mov.b16 %h0, 3;
cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
    [%r24], [%map, {{%r25, %r26}}], [{full}], %h0;
{again} produce; bra done;
consumer: setmaxnreg.inc.sync.aligned.u32 216;
consume: {slot} {wait_for(full, "%r23")}
{descriptor("%d0", 0, 32, 16, 256)} mad.wide.u32 %d0, %r22, 128, %d0;
{descriptor("%d1", right, 0, 128, 16)} mad.wide.u32 %d1, %r20, 16, %d1;
setp.ne.u32 %p3, %r20, 0; wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {registers(0, 4)}, %d0, %d1, %p3, 1, 1, 0, 0;
wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; /* multiplied */
setp.lt.u32 %p4, %thread, 2; @%p4 mapa.shared::cluster.u32 %r27, %r21, %thread;
@%p4 mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r27+4112];
{again} consume;
{store_registers(0, 4, 128)}
done: {CLUSTER_SYNC}"""
    data = LEFT.tobytes() + RIGHT.reshape(8, -1, 8).transpose(1, 0, 2).tobytes()
    arguments = [bytes(2048), data, TensorMap(1, 2, [16 * STEPS, 64], [32 * STEPS], [16, 32], 32)]
    ptx = kernel(body, tensor_map=True, directives=".maxntid 256 .minnctapersm 2 .reqnctapercluster 2")
    return Launch(ptx, arguments, 256, 2, right + RIGHT.nbytes)


def test_a_pipeline_multiplies(driver):
    for _ in range(REPEATS):
        by_thread = np.frombuffer(driver.run(pipeline())[0], np.float32).reshape(2, 2, 4, 8, 4)
        product = by_thread.transpose(2, 0, 3, 4, 1).reshape(64, 8)
        assert (product == LEFT.astype(np.float32) @ RIGHT.T).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fence.proxy.async;", "", "no fence.proxy.async orders this read"),
        ("/* ready */", "//", "race|no initialised mbarrier"),
        ("wgmma.fence.sync.aligned;", "", "no wgmma.fence"),
        ("aligned 0; /* multiplied */", "aligned 1;", "race.*this write after the read.*wgmma"),
        ("wgmma.wait_group", "add.f32 %r9, %r0, %r1; wgmma.wait_group", "reads an accumulator"),
        ("4096], 2048", "4096], 4096", "(?s)deadlock.*try_wait"),
        ("4096], 2048", "4096], 1024", "race"),
        ("xor.b32 %r23, %r23, 1;", "", "deadlock"),
        ("u32 216", "u32 224", "(?s)deadlock.*setmaxnreg"),
        (f"done: {CLUSTER_SYNC}", "done:", "has exited|exits without waiting"),
    ],
)
def test_a_broken_pipeline_fails_every_time(driver, old, new, message):
    always_fails(driver, without(pipeline(), old, new), message)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ld.global.b32 %r0, [%in+1024];", "line 14.*thread \\d+: out-of-bounds global.*offset 1024"),
        ("st.global.b32 [%in+-4], %r0;", "out-of-bounds global.*offset -4"),
        ("ld.global.v2.b32 {%r0, %r1}, [%in+4];", "misaligned"),
        ("ld.shared.b32 %r0, [%shared+1024];", "out-of-bounds shared"),
        (".local .b8 depot[16]; st.local.b8 [depot+16], 0;", "out-of-bounds local"),
        ("bar.sync 1, 96;", "deadlock"),
        ("@%first bra other; bar.sync 0; other: shfl.sync.idx.b32 %r0, %r1, 0, 31, -1;", "deadlock"),
        ("mbarrier.arrive.shared.b64 _, [%shared];", "no initialised mbarrier"),
        ("trap;", "trapped"),
        ("sad.u32 %r0, %r1, %r2, %r3;", "kernel probe, PTX line 14 `sad.u32.*does not know"),
        ("add.fancy.u32 %r0, %r1, %r2;", "does not know .fancy"),
        ("add.u32 %r0, %d1, %r2;", "%d1 is .b64"),
        ("bra nowhere;", "no such label"),
        ("add.u32 %r0 %r1;", "line 14: expected `;`"),
    ],
)
def test_a_fault_is_named(driver, body, message):
    with pytest.raises(DriverError, match=message):
        driver.run(simple(body))


@pytest.mark.parametrize(
    ("architecture", "body"),
    [
        ("sm_80", "elect.sync _|%p0, -1;"),
        ("sm_80", "cvt.rn.satfinite.e4m3x2.f32 %h0, %r0, %r1;"),
        ("sm_89", "add.rn.bf16 %h0, %h1, %h2;"),
        ("sm_90", "wgmma.fence.sync.aligned;"),
    ],
)
def test_a_target_lacks_later_instructions(driver, architecture, body):
    driver.run(simple(body, threads=128))
    with pytest.raises(DriverError, match="this needs"):
        driver.run(simple(body, target=architecture))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared_bytes": 232_449}, "can have 232448"),
        ({"threads": 128, "directives": ".maxntid 64"}, "allows 64 threads"),
        ({"blocks": 3, "directives": ".reqnctapercluster 2"}, "3 blocks in clusters of 2"),
        ({"blocks": 16, "directives": ".reqnctapercluster 16"}, "clusters of 16"),
        ({"target": "sm_100"}, "does not run on sm_90"),
    ],
)
def test_the_driver_refuses_a_launch(driver, options, message):
    with pytest.raises(DriverError, match=message):
        driver.run(simple("", **options))


@pytest.mark.parametrize(
    ("tensor_map", "message"),
    [
        (TensorMap(1, 2, [64, 4], [128], [8, 4], offset=8), "address"),
        (TensorMap(1, 2, [60, 4], [120], [8, 4]), "stride"),
        (TensorMap(1, 2, [64, 0], [128], [8, 4]), "length"),
        (TensorMap(1, 2, [64, 4], [128], [8, 257]), "side of the box"),
        (TensorMap(1, 2, [64, 4], [128], [4, 4]), "multiple of 16 bytes"),
        (TensorMap(1, 2, [64, 4], [128], [64, 4], 64), "longer than the swizzle"),
    ],
)
def test_the_driver_refuses_a_tensor_map(driver, tensor_map, message):
    with pytest.raises(DriverError, match=message):
        driver.run(Launch(kernel("", tensor_map=True), [bytes(4), bytes(1024), tensor_map]))

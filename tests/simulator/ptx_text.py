"""Pieces of PTX from which the simulator's probes and tests are built."""


def kernel(body, *, tensor_map=False, directives="", target="sm_90a"):
    """A kernel of two buffers, `%out` and `%in`, and perhaps a tensor map, `%map`.

    `%thread`, `%block` and `%shared` are set, and `%first` holds in thread 0.
    """
    map_parameter = ", .param .align 64 .b8 map[128]" if tensor_map else ""
    map_address = "mov.b64 %map, map; cvta.param.u64 %map, %map;" if tensor_map else ""
    return f""".version 8.4
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 memory[];
.visible .entry probe(.param .u64 output, .param .u64 input{map_parameter}) {directives}
{{
.reg .pred %p<8>, %first;
.reg .b16 %h<8>;
.reg .b32 %r<200>, %thread, %block, %shared, %index, %place, %word;
.reg .b64 %d<8>, %out, %in, %map, %at;
ld.param.u64 %out, [output]; ld.param.u64 %in, [input]; {map_address}
mov.u32 %thread, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %shared, memory;
setp.eq.u32 %first, %thread, 0;
{body}
ret;
}}
"""


def registers(first, count):
    return "{" + ", ".join(f"%r{first + i}" for i in range(count)) + "}"


def load_registers(first, count, threads, offset=0):
    """Register i of thread t comes from word i * threads + t of the input."""
    loads = (f"ld.global.b32 %r{first + i}, [%at+{offset + 4 * threads * i}];" for i in range(count))
    return "mad.wide.u32 %at, %thread, 4, %in;\n" + "\n".join(loads)


def store_registers(first, count, threads):
    stores = (f"st.global.b32 [%at+{4 * threads * i}], %r{first + i};" for i in range(count))
    return "mad.wide.u32 %at, %thread, 4, %out;\n" + "\n".join(stores)


def each_word(size, threads, pointer, statements):
    return f"""{{
shl.b32 %index, %thread, 2;
again:
mad.wide.u32 %at, %index, 1, {pointer}; add.u32 %place, %shared, %index;
{statements}
add.u32 %index, %index, {4 * threads}; setp.lt.u32 %p7, %index, {size}; @%p7 bra again;
}}"""


def fill_shared(size, threads, fence="fence.proxy.async;"):
    copy = each_word(size, threads, "%in", "ld.global.b32 %word, [%at]; st.shared.b32 [%place], %word;")
    return f"{copy}\n{fence}\nbar.sync 0;"


def dump_shared(size, threads):
    return each_word(size, threads, "%out", "ld.shared.b32 %word, [%place]; st.global.b32 [%at], %word;")


def wait_for(barrier, parity):
    return f"""{{
.reg .pred done;
wait: mbarrier.try_wait.parity.shared::cta.b64 done, [{barrier}], {parity};
@!done bra wait;
}}"""

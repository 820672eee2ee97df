// A worker is a fork of the tuner, so it has the trial's tensors, and only orders and replies are sent.
#include "tilecc/tune/worker.h"

#include "libtile/bindings.h"
#include "libtile/tooling.h"
#include "support/integers.h"
#include "tilecc/compare.h"
#include "tilecc/each_file.h"
#include "tilecc/inputs.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { LEAST_RUNS = 3, MOST_CPU_RUNS = 500, MOST_GPU_RUNS = 30, LONGEST_WAIT_MS = 1 << 30 };

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// In the worker

typedef struct Slot {
    Trial trial; // with a context of its own
    Attempt *attempt;
} Slot;

typedef struct Shift {
    const Worker *worker;
    Slot slots[WORKER_SLOTS];
    Order order;
    Reply reply;
} Shift;

static void prepare(Shift *shift, Slot *slot) {
    const Space *space = shift->worker->space;
    Tuning tuning = choice_tuning(slot->trial.context, space, &shift->order.choice);
    Options options = tuned_options(&slot->trial.command->options, &tuning);
    options.untuned = true;
    shift->reply.outcome = OUTCOME_REFUSED;
    slot->attempt = trial_attempt(&slot->trial, space->target, &options, &tuning.constants, 0);
    if (!slot->attempt) return;
    shift->reply.outcome = OUTCOME_CRASHED;
    if (!launch_run(slot->attempt->launch)) return;
    shift->reply.outcome = attempt_judge(slot->attempt) ? OUTCOME_DONE : OUTCOME_WRONG;
}

static void transfer(Context *context, int file, void *data, size_t size, bool writes) {
    for (char *at = data, *end = at + size; at < end;) {
        size_t left = (size_t)(end - at);
        ssize_t moved = TEMP_FAILURE_RETRY(writes ? write(file, at, left) : read(file, at, left));
        if (moved <= 0)
            report_fatal(context, NO_LOCATION, "cannot copy the default's results: %s", strerror(errno));
        at += moved;
    }
}

static void write_tensor(Context *context, int file, HostTensor tensor) {
    transfer(context, file, &tensor, sizeof tensor, true);
    transfer(context, file, tensor.data, host_tensor_bytes(&tensor), true);
}

// The results, and then the `inout` tensors, all of which are contiguous.
static void write_reference(const Slot *slot, int file) {
    FOR_EACH(output, slot->attempt->launch->outputs)
        write_tensor(slot->trial.context, file, binding_tensor(output));
    FOR_EACH(placed, slot->attempt->placed) write_tensor(slot->trial.context, file, placed->tensor);
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Every slot is timed on the first one's tensors, since their place in memory has its own effect.
static void time_slot(Shift *shift, const Slot *slot) {
    const Launch *launch = slot->attempt->launch;
    tile_call call = shift->slots[0].attempt->launch->call;
    call.workspace = launch->call.workspace;
    call.workspace_bytes = launch->call.workspace_bytes;
    double seconds[MOST_CPU_RUNS];
    if (!report_status(slot->trial.context,
                       tile_tool_time(launch->kernel, &call, launch->device, 1, seconds)))
        return;
    int runs = (int)clamp_i64((int64_t)(shift->order.seconds / (seconds[0] + 1e-9)),
                              seconds[0] > shift->order.seconds ? 1 : LEAST_RUNS,
                              launch->device.device_type == TILE_CPU ? MOST_CPU_RUNS : MOST_GPU_RUNS);
    if (!report_status(slot->trial.context,
                       tile_tool_time(launch->kernel, &call, launch->device, runs, seconds)))
        return;
    qsort(seconds, (size_t)runs, sizeof *seconds, by_value);
    shift->reply.seconds = seconds[(runs - 1) / 2] + 1e-12;
}

static void carry_out(void *data) {
    Shift *shift = data;
    Slot *slot = &shift->slots[shift->order.slot];
    switch (shift->order.task) {
    case TASK_PREPARE: prepare(shift, slot); break;
    case TASK_REFERENCE: write_reference(slot, shift->worker->file); break;
    case TASK_TIME: time_slot(shift, slot); break;
    }
}

static void serve_order(Shift *shift) {
    Slot *slot = &shift->slots[shift->order.slot];
    const Trial *trial = shift->worker->space->trial;
    if (shift->order.task == TASK_PREPARE) {
        if (slot->trial.context) context_destroy(slot->trial.context);
        *slot = (Slot){.trial = *trial};
        slot->trial.context = context_create();
        if (!slot->trial.context) _exit(1);
    }
    shift->reply = (Reply){0};
    if (context_run(slot->trial.context, carry_out, shift)) return;
    if (shift->reply.outcome == OUTCOME_DONE) shift->reply.outcome = OUTCOME_CRASHED;
    const Diagnostic *error = slot->trial.context->diagnostics;
    while (error && error->severity != SEVERITY_ERROR) error = error->next;
    snprintf(shift->reply.message, sizeof shift->reply.message, "%s",
             error ? error->message : "out of memory");
}

// A worker prints nothing, leaves no core file, and does not outlive the tuner.
static _Noreturn void work(const Worker *worker, int socket, pid_t tuner) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != tuner) _exit(1);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    int nowhere = open("/dev/null", O_WRONLY);
    dup2(nowhere, STDOUT_FILENO);
    dup2(nowhere, STDERR_FILENO);
    Shift shift = {.worker = worker};
    while (TEMP_FAILURE_RETRY(recv(socket, &shift.order, sizeof shift.order, 0)) == sizeof shift.order) {
        serve_order(&shift);
        send(socket, &shift.reply, sizeof shift.reply, MSG_NOSIGNAL);
    }
    _exit(0);
}

// In the tuner

static void start(Worker *worker) {
    Context *context = worker->space->trial->context;
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        report_fatal(context, NO_LOCATION, "cannot start a worker: %s", strerror(errno));
    fflush(stdout);
    pid_t tuner = getpid(), process = fork();
    if (!process) work(worker, sockets[1], tuner);
    int error = errno;
    close(sockets[1]);
    if (process < 0) {
        close(sockets[0]);
        report_fatal(context, NO_LOCATION, "cannot start a worker: %s", strerror(error));
    }
    worker->process = process;
    worker->socket = sockets[0];
}

// Gives its wait status.
static int end_process(Worker *worker) {
    int status = 0;
    kill(worker->process, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(worker->process, &status, 0));
    close(worker->socket);
    worker->process = 0;
    return status;
}

void worker_stop(Worker *worker) {
    if (worker->process) end_process(worker);
}

void worker_send(Worker *worker, const Order *order) {
    if (!worker->process) start(worker);
    send(worker->socket, order, sizeof *order, MSG_NOSIGNAL);
}

Reply worker_await(Worker *worker, double deadline) {
    struct pollfd wanted = {.fd = worker->socket, .events = POLLIN};
    int ready = (int)TEMP_FAILURE_RETRY(
        poll(&wanted, 1, (int)clamp_i64((int64_t)((deadline - seconds_now()) * 1e3), 0, LONGEST_WAIT_MS)));
    Reply reply;
    if (ready > 0 && recv(worker->socket, &reply, sizeof reply, 0) == sizeof reply) {
        if (reply.outcome == OUTCOME_CRASHED) worker_stop(worker);
        return reply;
    }
    int status = end_process(worker);
    reply = (Reply){.outcome = ready ? OUTCOME_CRASHED : OUTCOME_LATE};
    snprintf(reply.message, sizeof reply.message, "%s",
             !ready                ? "it did not finish in time"
             : WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                   : "its process ended");
    return reply;
}

static void expect_next_tensor(Trial *trial, int file, const char *parameter, const char *name) {
    HostTensor tensor;
    transfer(trial->context, file, &tensor, sizeof tensor, false);
    tensor = aligned_tensor(trial->context, tensor.dtype, tensor.rank, tensor.lengths);
    transfer(trial->context, file, tensor.data, host_tensor_bytes(&tensor), false);
    Expected expected = {.parameter = parameter, .name = name, .result = {.tensor = tensor}};
    expected_measure(&expected, trial->test.tolerance);
    PUSH(trial->context, trial->expected, expected);
}

void expect_reference(Trial *trial, int file) {
    Context *context = trial->context;
    lseek(file, 0, SEEK_SET);
    trial->expected.count = 0;
    trial->is_unchecked = false;
    for (int i = 0; i < trial->signature->result_count; i++)
        expect_next_tensor(trial, file, NULL, context_format(context, "result %d", i));
    FOR_EACH(argument, trial->arguments)
        if (argument->kind == BINDING_TENSOR &&
            signature_parameter(trial->signature, argument->name)->is_inout)
            expect_next_tensor(trial, file, argument->name, context_format(context, "`%s`", argument->name));
}

typedef struct Probe {
    Machine machine;
    bool succeeded, is_misuse;
    char problem[512];
} Probe;

static _Noreturn void run_probe(const char *name, Probe *probe) {
    tile_device device;
    Machine *machine = &probe->machine;
    tile_status status = tile_tool_target(name, &machine->target);
    probe->is_misuse = tile_status_code(status) == TILE_ERROR_ARGUMENT;
    if (!status) status = tile_tool_hardware(&machine->target, &device, machine->name, sizeof machine->name);
    const tile_diagnostic *cause = status ? tile_status_diagnostic(status, 0) : NULL;
    if (cause) snprintf(probe->problem, sizeof probe->problem, "%s", cause->message);
    probe->succeeded = !status;
    _exit(0);
}

const Machine *probe_machine(Command *command) {
    Context *context = command->context;
    const char *name = command->target_names.items[0];
    if (strcmp(name, "interp") == 0 || command->simulate)
        usage_error(command, "tuning times hardware, not the %s",
                    command->simulate ? "simulator" : "interpreter");
    Probe *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t process = shared == MAP_FAILED ? -1 : fork();
    if (process < 0) report_fatal(context, NO_LOCATION, "cannot start a worker: %s", strerror(errno));
    if (!process) run_probe(name, shared);
    TEMP_FAILURE_RETRY(waitpid(process, NULL, 0));
    Probe *probe = context_copy(context, shared, sizeof *shared);
    munmap(shared, sizeof *shared);
    if (probe->is_misuse) usage_error(command, "%s", probe->problem);
    if (!probe->succeeded)
        report_fatal(context, NO_LOCATION, "cannot tune on %s: %s", name,
                     *probe->problem ? probe->problem : "its driver failed");
    if (command->options.cores) probe->machine.target.cores = command->options.cores;
    return &probe->machine;
}

// The heap may be damaged by the time of a fault, so the report is made of constants and written directly.
#include "tilecc/crashes.h"

#include "support/context.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum { HANDLER_STACK_BYTES = 1 << 16 };

static const struct {
    int number;
    const char *cause;
} FAULTS[] = {
    {SIGSEGV, "an access outside memory"},  {SIGBUS, "an access to a mapped file that has shrunk or failed"},
    {SIGILL, "an illegal instruction"},     {SIGFPE, "an arithmetic fault"},
    {SIGABRT, "an abort inside a library"}, {SIGTRAP, "a trap"},
};

// A handler takes no argument of ours.
static struct {
    pid_t process;
    bool as_json;
    atomic_flag begun;
} reporting; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

static void say(const char *text) {
    if (write(reporting.as_json ? STDOUT_FILENO : STDERR_FILENO, text, strlen(text)) < 0) _exit(1);
}

static void on_fault(int number) {
    if (getpid() != reporting.process) {
        signal(number, SIG_DFL);
        raise(number);
        return;
    }
    // The threads of one kernel tend to fault together.
    while (atomic_flag_test_and_set(&reporting.begun)) pause();
    say(reporting.as_json ? "{\"ok\": false, \"diagnostics\": [{\"severity\": \"error\", \"message\": \""
                          : "error: ");
    say("internal error: tilecc was stopped by ");
    for (int i = 0; i < COUNT_OF(FAULTS); i++)
        if (FAULTS[i].number == number) say(FAULTS[i].cause);
    say(reporting.as_json ? "\"}]}\n" : "\n");
    _exit(1);
}

void report_crashes(bool as_json) {
    static char stack[HANDLER_STACK_BYTES]; // the fault may be that the usual one is full
    reporting.process = getpid();
    reporting.as_json = as_json;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_ONSTACK}, earlier;
    for (int i = 0; i < COUNT_OF(FAULTS); i++) {
        // A sanitizer's own handler says more.
        if (sigaction(FAULTS[i].number, NULL, &earlier) == 0 && earlier.sa_handler == SIG_DFL)
            sigaction(FAULTS[i].number, &action, NULL);
    }
}

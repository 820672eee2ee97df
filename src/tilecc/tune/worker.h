// The processes that compile, check and time candidates. The tuner itself never runs a back end or opens a
// driver, so it can fork them, and it outlives whatever they do.
#pragma once

#include "tilecc/tune/space.h"

#include <sys/types.h>

enum { WORKER_SLOTS = 4 };

typedef enum Task {
    TASK_PREPARE,   // compile `choice` into the slot, run it once on poisoned outputs, and judge it
    TASK_REFERENCE, // write the slot's results to `file`, as of that run
    TASK_TIME,      // for about `seconds`
} Task;

typedef struct Order {
    Task task;
    int slot;
    Choice choice;
    double seconds;
} Order;

typedef enum Outcome { OUTCOME_DONE, OUTCOME_REFUSED, OUTCOME_WRONG, OUTCOME_CRASHED, OUTCOME_LATE } Outcome;

typedef struct Reply {
    Outcome outcome;
    double seconds; // the median
    char message[1024];
} Reply;

typedef struct Worker {
    const Space *space;
    int file;      // for TASK_REFERENCE
    pid_t process; // 0 until it is needed, and after it has been stopped
    int socket;
} Worker;

double seconds_now(void);

void worker_send(Worker *worker, const Order *order);
// Stops a worker that is late, or whose device may be in a bad state. The next order starts another.
Reply worker_await(Worker *worker, double deadline);
void worker_stop(Worker *worker);

// Makes the trial expect every element that TASK_REFERENCE wrote. Running workers do not see the change.
void expect_reference(Trial *trial, int file);

typedef struct Machine {
    Target target;
    char name[160];
} Machine;

// What -t stands for, found in a child process. It ends the command if that target cannot run here.
const Machine *probe_machine(Command *command);

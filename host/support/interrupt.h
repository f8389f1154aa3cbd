/* Ctrl-C and requests to terminate: undo what is half done, then end as the system would have. */
#ifndef HOST_SUPPORT_INTERRUPT_H
#define HOST_SUPPORT_INTERRUPT_H

/* Catches them from now on, apart from those that this process was told to ignore. */
void interrupt_catch(void);

/* Keeps an interrupt waiting, for brief work that must not be cut. Holds nest. Once an interrupt
 * has come, the outermost hold never returns. */
void interrupt_hold(void);
void interrupt_release(void);

/* Runs on another thread, while the others go on up to their next hold. */
typedef struct undo {
    void (*run)(void *user);
    void *user;
    struct undo *earlier;
} undo;

/* A stack, for one thread. Push within the hold in which the thing to undo comes about. */
void interrupt_push(undo *action);
void interrupt_pop(const undo *action);

/* For interrupt_catch. The first is safe in a signal handler; the second waits for holds to end. */
void interrupt_announce(void);
void interrupt_undo_all(void);

#endif

/*
 * What all the models share: members, their deaths, and named properties.
 *
 * Process 0 is the daemon, and 1 to MEMBERS are members with one thread and one handle each. A
 * statement, or an `atomic` block, makes at most one atomic access or system call; the rest of a
 * block is local work, or upkeep of ghost variables that only the properties read. A loop that
 * retries a compare-exchange is one step, since its failed tries change nothing. Locals are zeroed
 * after their last use, so that states which differ in nothing else count as one.
 *
 * A death has two stages (shm/life.h). The daemon picks its victim at any moment, which is the
 * mark, and repairs while the victim runs on. Then kill() stops the victim wherever it is, and the
 * daemon repairs again. A victim that stopped before the mark is one that was not scheduled.
 *
 * Every model leaves out memory ordering, since Spin is sequentially consistent, and the daemon's
 * own death, counters that wrap, and spinning, which only repeats a step.
 */

#define me _pid
#define NOBODY 0
#define BIT(n) (1 << (n))

chan kills = [0] of { byte };

/* A member's whole life is `{ ... } unless { killed ... }`. */
#define killed kills?eval(me)
#define kill(member) kills!member

/* A member that has done its work can still die. Blocking anywhere but at an `end` is a hang. */
#define linger end_of_work: false

/* A property is a variable that stays true, so that the verifier reports it by name. */
#define ensure(property, condition) { d_step { property = (condition); assert(property) } }

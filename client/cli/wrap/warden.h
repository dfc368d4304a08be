/*
 * Running a program that must not outlive this process's permit or attempt.
 *
 * A parent-death signal alone is too late: the kernel sends it after it has closed the parent's
 * files, which is when the daemon hands over what the parent held. It also misses the program's
 * children. So a third process, the warden, stands between the two.
 *
 * The warden shares the wrapper's descriptor table, and that table owns the record lock by which
 * the daemon tells that a member is gone (shm/life.h). When the wrapper is killed its death is
 * reported at once, but nothing passes on until the warden has exited too. It does so when it has
 * killed and reaped all its descendants.
 *
 *   killed first   what happens before the hand-over
 *   the wrapper    the warden kills the program and its descendants
 *   the program    the warden kills its descendants
 *   the warden     the kernel kills the program, and the wrapper its descendants
 */
#pragma once

/* Runs the program to its end, passing signals on. Returns its wait status. */
int warden_run(char **program);

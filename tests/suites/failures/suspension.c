// Preloaded, this makes a process believe that its machine slept for an hour, once the file
// $SUSPENSION_FLAG exists: CLOCK_BOOTTIME moves on, and CLOCK_MONOTONIC does not.
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = syscall(SYS_clock_gettime, clock, time), saved = errno;
  if (result == 0 && clock == CLOCK_BOOTTIME && access(getenv("SUSPENSION_FLAG"), F_OK) == 0)
    time->tv_sec += 3600;
  errno = saved;
  return result;
}

/* The few POSIX calls of driver.c that MinGW lacks. */
#define WIN32_LEAN_AND_MEAN
#include <io.h>
#include <stdarg.h>
#include <windows.h>

#define O_CLOEXEC (O_NOINHERIT | O_BINARY)
enum { LOCK_SH = 0, LOCK_NB = LOCKFILE_FAIL_IMMEDIATELY, LOCK_EX = LOCKFILE_EXCLUSIVE_LOCK };

/* A byte far past the end, since a lock here keeps others from reading what it covers. */
static int flock(int fd, int how) {
    OVERLAPPED where = {.Offset = 1 << 30};
    return LockFileEx((HANDLE)_get_osfhandle(fd), how, 0, 1, 0, &where) ? 0 : -1;
}

static int pread(int fd, void *data, unsigned size, long offset) {
    return lseek(fd, offset, SEEK_SET) < 0 ? -1 : read(fd, data, size);
}

static int pwrite(int fd, const void *data, unsigned size, long offset) {
    return lseek(fd, offset, SEEK_SET) < 0 ? -1 : write(fd, data, size);
}

/* Locked, since O_APPEND here is a seek and then a write. */
static int dprintf(int fd, const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    flock(fd, LOCK_EX);
    return write(fd, line, size);
}

static char *strsep(char **rest, const char *separators) {
    char *start = *rest, *end = start ? strpbrk(start, separators) : NULL;
    if (end) *end++ = 0;
    *rest = end;
    return start;
}

static int time_now(struct timespec *now) {
    union { FILETIME parts; unsigned long long ticks; } time;
    GetSystemTimeAsFileTime(&time.parts);
    now->tv_sec = time.ticks / 10000000 - 11644473600, now->tv_nsec = time.ticks % 10000000 * 100;
    return 0;
}
#define clock_gettime(clock, now) time_now(now)

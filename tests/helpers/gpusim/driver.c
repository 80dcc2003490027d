/* A simulated NVIDIA driver: built once as libcuda.so.1 and once, with -DNVML,
 * as libnvidia-ml.so.1. It keeps the books (who initialised CUDA, who holds how
 * much memory on which GPU) and computes nothing. ../simulator.py has the model.
 * For Windows the two are nvcuda.dll and nvml.dll. With -DAMD it is libamd_smi.so. */
#define _GNU_SOURCE
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef _WIN32
#include "posix_on_windows.h"
#else
#include <sys/file.h>
#endif

#define MAX_GPUS 64
#define MAX_HOLDERS 1024
#define CONTEXT_SIZE (300ULL << 20)
typedef unsigned long long u64;

static struct { char uuid[48], name[64]; u64 memory; int exclusive, no_figures; } gpus[MAX_GPUS];
static int gpu_count;

static const char *state(const char *name) {
    static __thread char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("GPUSIM_DIR") ?: "/nonexistent", name);
    return path;
}

__attribute__((constructor)) static void read_gpus(void) {
    FILE *file = fopen(state("gpus"), "r");
    if (!file) return;
    for (int i = 0; i < MAX_GPUS; gpu_count = ++i)
        if (fscanf(file, "%47s %llu %d %d %63[^\n]", gpus[i].uuid, &gpus[i].memory,
                   &gpus[i].exclusive, &gpus[i].no_figures, gpus[i].name) != 5) break;
    fclose(file);
}

/* A context is a locked file holding its size. The lock lasts until the owner and
 * every child forked from it have gone, as memory does on a real card. */
static int holders(int gpu, unsigned *pids, u64 *sizes, u64 *used) {
    int count = 0;
    *used = 0;
    DIR *dir = opendir(state("contexts"));
    if (!dir) return 0;
    for (struct dirent *entry; (entry = readdir(dir)) && count < MAX_HOLDERS;) {
        int on; unsigned pid; u64 size;
        if (sscanf(entry->d_name, "%d.%u", &on, &pid) != 2 || on != gpu) continue;
        char name[300];
        snprintf(name, sizeof name, "contexts/%s", entry->d_name);
        int fd = open(state(name), O_RDONLY | O_CLOEXEC);
        if (fd < 0) continue;
        if (flock(fd, LOCK_SH | LOCK_NB) && pread(fd, &size, sizeof size, 0) == sizeof size) {
            if (pids) pids[count] = pid, sizes[count] = size;
            count++, *used += size;
        }
        close(fd);
    }
    closedir(dir);
    return count;
}

/* A fault is a file, so that it can begin and end in the middle of a sweep. */
static int has_fault(const char *kind, int gpu) {
    char name[32];
    snprintf(name, sizeof name, "%s.%d", kind, gpu);
    return !access(state(name), F_OK);
}

static int is_windows(void) { return !strcmp(getenv("GPUSIM_PIDS") ?: "", "wddm"); }

#ifdef AMD
/* HIP counts the cards as the simulator does. The handles come in the opposite order. */
typedef long long handle;  /* the GPU's index plus one */
enum { OK, DRIVER_NOT_LOADED = 34 };
int amdsmi_init(u64 flags) { return has_fault("mismatch", 0) ? DRIVER_NOT_LOADED : OK; }
int amdsmi_get_socket_handles(unsigned *count, handle *out) {
    *count = gpu_count;
    for (int i = 0; out && i < gpu_count; i++) out[i] = gpu_count - i;
    return OK;
}
int amdsmi_get_processor_handles(handle socket, unsigned *count, handle *out) {
    *count = 1;
    if (out) *out = socket;
    return OK;
}
int amdsmi_get_gpu_enumeration_info(handle h, unsigned *out) {
    out[0] = 128 + gpu_count - h, out[2] = h + 1, out[3] = h - 1;
    sprintf((char *)&out[4], "GPU-%016llx", has_fault("nameless", h - 1) ? 0 : 0xabc000 + h);
    return OK;
}
int amdsmi_get_gpu_asic_info(handle h, char *out) { strcpy(out, gpus[h - 1].name); return OK; }
int amdsmi_get_gpu_driver_info(handle h, char *out) { strcpy(out, "6.14.14"); return OK; }
int amdsmi_get_gpu_memory_total(handle h, int kind, u64 *out) { *out = gpus[h - 1].memory; return OK; }
int amdsmi_get_gpu_memory_usage(handle h, int kind, u64 *out) { holders(h - 1, NULL, NULL, out); return OK; }
int amdsmi_get_gpu_activity(handle h, unsigned *out) {
    u64 used;
    *out = holders(h - 1, NULL, NULL, &used) ? 30 : 0xFFFF;
    return OK;
}
struct process { char name[256]; u64 pid, memory, engines[8], gtt, cpu, vram, rest[43]; };
int amdsmi_get_gpu_process_list(handle h, unsigned *count, struct process *out) {
    unsigned pids[MAX_HOLDERS];
    u64 sizes[MAX_HOLDERS], used;
    *count = holders(h - 1, pids, sizes, &used);
    for (unsigned i = 0; i < *count; i++) out[i].pid = pids[i], out[i].vram = sizes[i];
    return OK;
}

#elif !defined NVML
enum { OK, INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, UNAVAILABLE = 46, NO_DEVICE = 100,
       INVALID_DEVICE = 101, INVALID_CONTEXT = 201, NO_BINARY = 209, UNKNOWN = 999 };

static pid_t owner;
static int visible[MAX_GPUS], visible_count;
static struct context { int gpu, fd, active; u64 size; } contexts[MAX_GPUS], *current;

#define REQUIRE_INIT if (owner != getpid()) return NOT_INITIALIZED
#define REQUIRE_DEVICE(d) REQUIRE_INIT; if ((d) < 0 || (d) >= visible_count) return INVALID_DEVICE

static void record(const char *event, int gpu, u64 size) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int fd = open(state("events.jsonl"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    dprintf(fd, "{\"event\": \"%s\", \"pid\": %d, \"gpu\": %d, \"bytes\": %llu, \"time\": %ld.%06ld}\n",
            event, getpid(), gpu, size, (long)now.tv_sec, now.tv_nsec / 1000);
    close(fd);
}

static void choose_visible(void) {
    int order[MAX_GPUS];
    const char *wanted = getenv("CUDA_DEVICE_ORDER"), *list = getenv("CUDA_VISIBLE_DEVICES");
    int by_bus = wanted && !strcmp(wanted, "PCI_BUS_ID");
    for (int i = 0; i < gpu_count; i++) {  /* the larger card stands for the faster one */
        int at = i;
        for (; !by_bus && at && gpus[order[at - 1]].memory < gpus[i].memory; at--) order[at] = order[at - 1];
        order[at] = i;
    }
    visible_count = 0;
    if (!list) {
        memcpy(visible, order, sizeof order);
        visible_count = gpu_count;
        return;
    }
    char *copy = strdup(list), *rest = copy;
    for (char *entry; (entry = strsep(&rest, ","));) {
        int gpu = -1, matches = 0;
        while (*entry == ' ') entry++;
        if (isdigit(*entry) && atoi(entry) < gpu_count) gpu = order[atoi(entry)], matches = 1;
        for (int i = 0; !strncmp(entry, "GPU-", 4) && i < gpu_count; i++)
            if (!strncmp(entry, gpus[i].uuid, strlen(entry))) gpu = i, matches++;
        if (matches != 1) break;
        int repeated = 0;
        for (int i = 0; i < visible_count; i++) repeated |= visible[i] == gpu;
        if (repeated) { visible_count = 0; break; }
        visible[visible_count++] = gpu;
    }
    free(copy);
}

static int grow(struct context *context, u64 size, const char *event) {
    if (has_fault("lost", context->gpu) || has_fault("fallen", context->gpu)) return UNKNOWN;
    if (has_fault("broken", context->gpu)) return UNKNOWN;
    if (has_fault("old", context->gpu)) return NO_BINARY;
    if (has_fault("prohibited", context->gpu)) return UNAVAILABLE;
    int books = open(state("lock"), O_RDWR | O_CREAT | O_CLOEXEC, 0600), status = OK;
    u64 used;
    flock(books, LOCK_EX);
    int others = holders(context->gpu, NULL, NULL, &used) - context->active;
    if (others && gpus[context->gpu].exclusive) status = UNAVAILABLE;
    else if (used + size > gpus[context->gpu].memory && !is_windows()) status = OUT_OF_MEMORY;
    else {
        if (!context->active) {
            char name[64];
            snprintf(name, sizeof name, "contexts/%d.%d", context->gpu, getpid());
            context->fd = open(state(name), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
            flock(context->fd, LOCK_EX);
            context->active = 1;
        }
        context->size += size;
        if (pwrite(context->fd, &context->size, sizeof(u64), 0) < 0) status = INVALID_VALUE;
    }
    record(status == OK ? event : status == UNAVAILABLE ? "unavailable" : "oom", context->gpu, size);
    close(books);
    return status;
}

int cuInit(unsigned flags) {
    if (owner) return owner == getpid() ? OK : NOT_INITIALIZED;
    choose_visible();
    u64 cards = 0;
    for (int i = 0; i < visible_count; i++) cards |= 1ULL << visible[i];
    record("init", -1, cards);
    if (!visible_count) return NO_DEVICE;
    for (int i = 0; i < visible_count; i++)
        if (has_fault("dead", visible[i])) return UNKNOWN;
    owner = getpid();
    return OK;
}
int cuGetErrorString(int code, const char **out) {
    *out = code == NO_DEVICE ? "no CUDA-capable device is detected" : "unknown error";
    return OK;
}
int cuDriverGetVersion(int *version) { *version = 13000; return OK; }
int cuDeviceGetCount(int *count) { REQUIRE_INIT; *count = visible_count; return OK; }
int cuDeviceGet(int *device, int ordinal) { REQUIRE_DEVICE(ordinal); *device = ordinal; return OK; }
int cuDeviceGetUuid(unsigned char *uuid, int device) {
    REQUIRE_DEVICE(device);
    const char *text = gpus[visible[device]].uuid + 4;
    for (int i = 0; i < 16; i++, text += 2) {
        if (*text == '-') text++;
        sscanf(text, "%2hhx", uuid + i);
    }
    return OK;
}
int cuDeviceGetUuid_v2(unsigned char *uuid, int device) { return cuDeviceGetUuid(uuid, device); }
int cuDevicePrimaryCtxRetain(struct context **out, int device) {
    REQUIRE_DEVICE(device);
    struct context *context = *out = &contexts[device];
    context->gpu = visible[device];
    return context->active ? OK : grow(context, CONTEXT_SIZE, "context");
}
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    REQUIRE_DEVICE(device);
    *flags = 0, *active = contexts[device].active;
    return OK;
}
int cuCtxSetCurrent(struct context *context) { REQUIRE_INIT; current = context; return OK; }
int cuCtxGetCurrent(struct context **out) { REQUIRE_INIT; *out = current; return OK; }
int cuMemAlloc_v2(u64 *pointer, size_t size) {
    REQUIRE_INIT;
    *pointer = size;
    return current ? grow(current, size, "alloc") : INVALID_CONTEXT;
}
int cuMemFree_v2(u64 pointer) {
    REQUIRE_INIT;
    if (!current) return INVALID_CONTEXT;
    if (pointer > current->size - CONTEXT_SIZE) return INVALID_VALUE;
    current->size -= pointer;
    record("free", current->gpu, pointer);
    return pwrite(current->fd, &current->size, sizeof(u64), 0) < 0 ? INVALID_VALUE : OK;
}
int cuMemGetInfo_v2(size_t *available, size_t *total) {
    REQUIRE_INIT;
    if (!current) return INVALID_CONTEXT;
    u64 used;
    holders(current->gpu, NULL, NULL, &used);
    *total = gpus[current->gpu].memory, *available = *total - used;
    return OK;
}

#else
enum { OK, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE,
       GPU_IS_LOST = 15, VERSION_MISMATCH = 18, UNKNOWN = 999 };

static pid_t owner;
static int users;
typedef long long handle;  /* the GPU's index plus one, plus 100 or 200 for a MIG instance */

#define REQUIRE_INIT if (owner != getpid() || !users) return UNINITIALIZED
#define GPU(h) REQUIRE_INIT; int gpu = (h) % 100 - 1; \
    if (gpu < 0 || gpu >= gpu_count) return INVALID_ARGUMENT; \
    if (has_fault("fallen", gpu)) return UNKNOWN; \
    while (has_fault("hung", gpu)) usleep(50000); \
    if (has_fault("lost", gpu)) return GPU_IS_LOST

int nvmlInit(void) {
    if (has_fault("mismatch", 0) && !getenv("GPUSIM_AMD")) return VERSION_MISMATCH;
    users = owner == getpid() ? users + 1 : 1;
    owner = getpid();
    return OK;
}
int nvmlInit_v2(void) { return nvmlInit(); }
int nvmlInitWithFlags(unsigned flags) { return nvmlInit(); }
int nvmlShutdown(void) { REQUIRE_INIT; users--; return OK; }
const char *nvmlErrorString(int code) { return "simulated NVML error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "580.00"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { REQUIRE_INIT; *count = getenv("GPUSIM_AMD") ? 0 : gpu_count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *out) { GPU(index + 1L); *out = gpu + 1; return OK; }
int nvmlDeviceGetHandleByUUID(const char *uuid, handle *out) {
    REQUIRE_INIT;
    for (int i = 0; i < gpu_count; i++) {
        if (has_fault("fallen", i)) return UNKNOWN;  /* it looks through them in order */
        if (!strcmp(uuid, gpus[i].uuid)) { *out = i + 1; return OK; }
    }
    return NOT_FOUND;
}
int nvmlDeviceGetIndex(handle h, unsigned *out) { GPU(h); *out = gpu; return OK; }
int nvmlDeviceGetUUID(handle h, char *out, unsigned size) {
    GPU(h);
    h < 100 ? snprintf(out, size, "%s", gpus[gpu].uuid) : snprintf(out, size, "MIG-%lld", h);
    return OK;
}
int nvmlDeviceGetName(handle h, char *out, unsigned size) { GPU(h); snprintf(out, size, "%s", gpus[gpu].name); return OK; }
int nvmlDeviceGetComputeMode(handle h, int *mode) {
    GPU(h);
    *mode = has_fault("prohibited", gpu) ? 2 : gpus[gpu].exclusive ? 3 : 0;
    return OK;
}
int nvmlDeviceGetMigMode(handle h, unsigned *now, unsigned *pending) {
    return (*now = *pending = has_fault("mig", h - 1)) ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(handle h, unsigned *out) { *out = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(handle h, unsigned index, handle *out) {
    *out = h + 100 * (index + 1);
    return index < 2 ? OK : NOT_FOUND;
}
int nvmlDeviceGetTemperature(handle h, int sensor, unsigned *out) { return NOT_SUPPORTED; }
int nvmlDeviceGetPowerUsage(handle h, unsigned *out) { return NOT_SUPPORTED; }
static u64 reserved(void) { return strtoull(getenv("GPUSIM_RESERVED_MIB") ?: "0", NULL, 10) << 20; }
int nvmlDeviceGetMemoryInfo(handle h, u64 *out) {
    GPU(h);
    if (gpus[gpu].no_figures) return NOT_SUPPORTED;
    holders(gpu, NULL, NULL, &out[2]);
    if (has_fault("slow", gpu)) close(open(state("answering"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    while (has_fault("slow", gpu)) usleep(10000);
    out[2] += reserved();  /* the first version counts it as used */
    if (is_windows()) out[2] += 1200 << 20;  /* the desktop's */
    if (out[2] > gpus[gpu].memory) out[2] = gpus[gpu].memory;
    out[0] = gpus[gpu].memory, out[1] = out[0] - out[2];
    return OK;
}
int nvmlDeviceGetMemoryInfo_v2(handle h, u64 *out) {
    u64 plain[3] = {0};
    int status = nvmlDeviceGetMemoryInfo(h, plain);
    out[1] = plain[0], out[2] = reserved(), out[3] = plain[1], out[4] = plain[2] - reserved();
    return status;
}
int nvmlDeviceGetUtilizationRates(handle h, unsigned *out) {
    GPU(h);
    if (gpus[gpu].no_figures) return NOT_SUPPORTED;
    u64 used;
    int busy = has_fault("waiting", gpu) ? 0 : 30 * holders(gpu, NULL, NULL, &used);
    out[0] = busy > 100 ? 100 : busy, out[1] = out[0] / 2;
    return OK;
}
struct process { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; };
int nvmlDeviceGetComputeRunningProcesses_v3(handle h, unsigned *count, struct process *out) {
    GPU(h);
    if (gpus[gpu].no_figures) return NOT_SUPPORTED;
    unsigned pids[MAX_HOLDERS], room = *count, shift = getenv("GPUSIM_HOST_PIDS") ? 5000000 : 0;
    u64 sizes[MAX_HOLDERS], used;
    *count = holders(gpu, pids, sizes, &used);
    const char *listed = getenv("GPUSIM_PIDS") ?: "";
    if (!strcmp(listed, "none")) *count = 0;
    if (!strcmp(listed, "one") && *count) *count = 1, pids[0] = 1, sizes[0] = used;
    if (!strcmp(listed, "mps")) *count = 1, pids[0] = 1, sizes[0] = 30 << 20;  /* its server alone */
    if (is_windows()) pids[(*count)++] = 4;
    for (unsigned i = 0; is_windows() && i < *count; i++) sizes[i] = ~0ULL;
    if (*count > room || (*count && !out)) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) out[i] = (struct process){pids[i] + shift, sizes[i], ~0U, ~0U};
    return OK;
}
#endif

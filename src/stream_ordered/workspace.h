/* What a communicator keeps for its stream-ordered calls: memory on one device that its peers write
 * (device/collective.h), and a watchdog thread. The first such call creates and connects it. */
#pragma once

#include "device/collective.h"
#include "exec/comm.h"

/* Only tests change these, before their first call. */
extern struct af_workspace_settings {
    size_t area_bytes;   /* of each of the four staging areas */
    size_t chunk_bytes;  /* the least that is worth a block of its own */
    int spinning_blocks; /* if not 0, kernels of so many blocks spin even on a shared device */
} af_workspace_settings;

/* Device resources. They outlive their communicator and serve the next, since freeing would wait
 * for all work on the device, and CUDA forbids it while another process has them open. */
typedef struct af_workspace_memory {
    allfold_device *device;
    uint64_t generation;
    char *address;
    af_ticket ipc_handle;
    bool is_exported;
    af_host_status *status;
    void *status_on_device;
    void *last_launch, *last_captured_launch, *phase_ends[2]; /* events */
    struct af_workspace_memory *next;
} af_workspace_memory;

/* What each rank tells the others when they connect. */
typedef struct af_workspace_info {
    bool is_supported;
    int units;
    char uuid[16];
    af_place flags_offset;       /* rank 0: the shared segment of barrier.h */
    af_workspace_memory *memory; /* between threads */
    af_ticket ipc_handle;        /* between processes */
} af_workspace_info;

/* How the ranks wait for each other between the phases of a tile. */
typedef enum af_synchronization {
    AF_SPIN_IN_KERNEL, /* one launch */
    AF_WAIT_FOR_FLAGS, /* a launch for each phase, with barrier.h between them */
    AF_WAIT_FOR_EVENTS /* likewise, with events and a barrier on the host */
} af_synchronization;

typedef struct af_workspace {
    af_roster *roster;
    const int64_t *timeout; /* the communicator's */
    allfold_device *device;
    af_workspace_memory *memory; /* nullptr if this rank cannot take part */
    af_workspace_info own_info, infos[AF_MAX_DEVICE_RANKS];
    void *addresses[AF_MAX_DEVICE_RANKS]; /* of all ranks' memory, as this device sees it */
    bool is_connected;                    /* the same on all ranks, as are the next two */
    bool has_shared_device;
    int max_spinning_blocks;
    bool is_system_scope;

    af_segment flags; /* between processes: see barrier.h */
    char *flags_on_device;

    /* The stream of the last launch outside any capture, and of the last inside one. */
    bool has_launched, is_launching;
    void *last_stream, *last_captured_stream;
    uint64_t last_capture_id; /* 0 until a call has been captured */
    unsigned phase_count;     /* of those that ended with an event */

    bool has_watchdog;
    pthread_t watchdog;
    _Atomic bool stops_watchdog;
    af_bell watchdog_bell;
    int64_t barrier_start_time; /* for barrier.c, on the watchdog's thread */
} af_workspace;

/* Sets comm->workspace. Its `own_info` is then to be gathered into `infos`. */
allfold_status af_create_workspace(allfold_comm *comm, allfold_device *device);

/* Sets `is_connected` to whether this rank can access the memory of all. The ranks then agree on
 * that by a logical AND. */
allfold_status af_connect_workspace(af_workspace *workspace);

af_synchronization af_choose_synchronization(const af_workspace *workspace, bool is_captured);

/* All launches on a workspace must run one after another. These two go around a call's launches. */
allfold_status af_order_after_last_launch(af_workspace *workspace, allfold_stream stream,
                                          uint64_t capture_id);
allfold_status af_record_launch(af_workspace *workspace, allfold_stream stream,
                                uint64_t capture_id);

/* Passes the communicator's timeout on to the kernels, and returns it. */
int64_t af_update_kernel_timeout(const af_workspace *workspace);

/* Waits for the launches that were made outside any capture. Both allow nullptr. */
allfold_status af_wait_for_launches(af_workspace *workspace);
void af_destroy_workspace(af_workspace *workspace);

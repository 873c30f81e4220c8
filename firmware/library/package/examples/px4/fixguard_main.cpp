// A PX4 module that judges the bytes which the GPS driver reads, and warns the operator.
//
// 1. Export the library to DIR/src/fixguard, and write DIR/src/CMakeLists.txt:
//        set(config_module_list_external fixguard/examples/px4 PARENT_SCOPE)
// 2. Build PX4 with EXTERNAL_MODULES_LOCATION=DIR.
// 3. Set GPS_DUMP_COMM to 1 and GPS_SAT_INFO to 1, reboot, and run `fixguard`.
#include <drivers/drv_hrt.h>
#include <px4_platform_common/log.h>
#include <px4_platform_common/posix.h>
#include <px4_platform_common/tasks.h>
#include <systemlib/mavlink_log.h>
#include <uORB/Subscription.hpp>
#include <uORB/topics/gps_dump.h>

#include "fixguard.h"

static constexpr uint8_t TO_DEVICE = 0x80;
static constexpr unsigned PERIOD_US = 20000; // The topic queues 55 ms of bytes at 230400 baud.

static fg_detector_t detector;
static fg_line_t line;
static uint8_t storage[FG_LINE_BYTES];

static int run(int, char *[]) {
    uORB::Subscription dumps{ORB_ID(gps_dump)};
    orb_advert_t log = nullptr;
    if (!fg_detector_init(&detector)) {
        mavlink_log_critical(&log, "fixguard: self-test failed");
        return 1;
    }
    fg_line_init(&line, storage, sizeof storage);
    for (;;) {
        const uint32_t now_ms = static_cast<uint32_t>(hrt_absolute_time() / 1000);
        gps_dump_s dump;
        while (dumps.update(&dump)) {
            if (dump.instance == gps_dump_s::INSTANCE_MAIN && (dump.len & TO_DEVICE) == 0) {
                fg_detector_read(&detector, &line, dump.data, dump.len, now_ms);
            }
        }
        // The driver holds bytes back until it has 79, so silence does not mark an epoch's end.
        fg_detector_tick(&detector, nullptr, now_ms);
        fg_verdict_t verdict;
        while (fg_detector_next_change(&detector, &verdict)) {
            if (verdict.state == FG_STATE_SPOOFED) {
                mavlink_log_critical(&log, "GNSS SPOOFED: %s", fg_reason_text(verdict.reasons));
            }
        }
        px4_usleep(PERIOD_US);
    }
}

extern "C" __EXPORT int fixguard_main(int argc, char *argv[]);

int fixguard_main(int, char *[]) {
    static px4_task_t task = -1;
    if (task < 0) {
        task = px4_task_spawn_cmd("fixguard", SCHED_DEFAULT, SCHED_PRIORITY_DEFAULT,
                                  PX4_STACK_ADJUSTED(3000), run, nullptr);
    }
    return task < 0;
}

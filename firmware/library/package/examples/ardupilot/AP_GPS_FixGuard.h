// Lets ArduPilot's u-blox driver judge its own receiver, and give up the fix on an alarm.
//
// 1. Copy this file and the library's src/* into libraries/AP_GPS.
// 2. In AP_GPS_UBLOX.h, include this file and give the class a member `AP_GPS_FixGuard guard;`.
// 3. In AP_GPS_UBLOX::read(), call `guard.take(data);` for each byte read, and
//    `guard.update(state);` before `return parsed;`.
// 4. Turn NAV-SAT on in the receiver, and keep the driver from turning it off: return at once from
//    AP_GPS_UBLOX::unexpected_message() if `_class` is 0x01 and `_msg_id` is 0x35.
#pragma once

#include <AP_GPS/AP_GPS.h>
#include <AP_HAL/AP_HAL.h>
#include <GCS_MAVLink/GCS.h>

#include "fixguard.h"

class AP_GPS_FixGuard {
  public:
    AP_GPS_FixGuard() {
        healthy = fg_detector_init(&detector);
        fg_line_init(&line, storage, sizeof storage);
        if (!healthy) {
            GCS_SEND_TEXT(MAV_SEVERITY_ERROR, "fixguard: self-test failed");
        }
    }

    void take(uint8_t byte) {
        if (healthy) {
            fg_detector_read(&detector, &line, &byte, 1, AP_HAL::millis());
        }
    }

    void update(AP_GPS::GPS_State &state) {
        // ArduPilot makes a new driver after an outage, so the alarm is kept outside this one.
        static bool spoofed[GPS_MAX_INSTANCES];
        fg_verdict_t verdict;
        fg_detector_tick(&detector, &line, AP_HAL::millis());
        while (fg_detector_next_change(&detector, &verdict)) {
            if (verdict.state == FG_STATE_SPOOFED) {
                spoofed[state.instance] = true;
                GCS_SEND_TEXT(MAV_SEVERITY_CRITICAL, "GNSS SPOOFED: %s",
                              fg_reason_text(verdict.reasons));
            }
        }
        if (spoofed[state.instance]) {
            state.status = AP_GPS::NO_FIX;
        }
    }

  private:
    fg_detector_t detector;
    fg_line_t line;
    uint8_t storage[FG_LINE_BYTES];
    bool healthy;
};

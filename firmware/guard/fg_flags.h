/// The verdict and the guard's own health as MAVLink messages: the daemon's, and a few numbers.
#ifndef FG_FLAGS_H
#define FG_FLAGS_H

#include "fg_mavlink.h"
#include "fixguard.h"

/// Why the detector is off. It stays off until the power is cycled.
typedef enum {
    FG_FAULT_NONE = 0,
    FG_FAULT_SELF_TEST = 1,
    FG_FAULT_CRASH = 2,
    FG_FAULT_WATCHDOG = 3
} fg_fault_t;

/// HEARTBEAT, GNSS_INTEGRITY and GNSS_STATE.
void fg_flags_beat(fg_mavlink_t *link, const fg_verdict_t *verdict, fg_fault_t fault,
                   uint32_t now_ms);

/// GNSS_INTEGRITY, and then FG_REASONS and FG_STATE, which bear the verdict's own time.
void fg_flags_change(fg_mavlink_t *link, const fg_verdict_t *verdict);

void fg_flags_headline(fg_mavlink_t *link, const fg_verdict_t *verdict);

void fg_flags_fault(fg_mavlink_t *link, fg_fault_t fault);

void fg_flags_denial(fg_mavlink_t *link, bool denying);

/// The version and the start of the model's checksum, as text and as AUTOPILOT_VERSION.
void fg_flags_version(fg_mavlink_t *link, bool deny_gnss);

/// `name` has at most ten characters.
void fg_flags_number(fg_mavlink_t *link, const char *name, uint32_t value, uint32_t t_ms);

void fg_flags_acknowledge(fg_mavlink_t *link, const fg_mavlink_message_t *order, bool accepted);

/// Wraps at 2^32.
uint32_t fg_flags_milliseconds(int64_t t_us);

#endif

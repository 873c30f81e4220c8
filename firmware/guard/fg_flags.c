// Offsets are those of the payloads on the wire, where fields are sorted by size.
#include "fg_flags.h"

#include <string.h>

#include "fg_messages.h"
#include "fg_model.h"

#define HEARTBEAT_MARK 0x46470000U // fixguard.lua knows us by it.
#define CAPABILITY_MAVLINK2 8192U
#define RELEASE_OFFICIAL 255U
#define TEXT_BYTES 50U

enum { CRITICAL = 2, ERROR = 3, WARNING = 4, INFO = 6 };
enum { STATE_ACTIVE = 4, STATE_CRITICAL = 5, STATE_EMERGENCY = 6 };
enum { ONBOARD_CONTROLLER = 18, AUTOPILOT_INVALID = 8, RESULT_UNSUPPORTED = 3 };
enum { THREAT_UNKNOWN = 0, THREAT_ABSENT = 1, THREAT_DETECTED = 3 };

static size_t append(uint8_t *field, size_t size, size_t capacity, const char *text) {
    while (size < capacity && *text != '\0') {
        field[size++] = (uint8_t)*text++;
    }
    return size;
}

static void say(fg_mavlink_t *link, uint8_t severity, const char *first, const char *second,
                const char *third) {
    uint8_t payload[1U + TEXT_BYTES] = {severity};
    size_t size = append(payload, 1U, sizeof payload, first);
    size = append(payload, size, sizeof payload, second);
    size = append(payload, size, sizeof payload, third);
    fg_mavlink_send(link, FG_MAVLINK_STATUSTEXT, payload, size);
}

static void send_named(fg_mavlink_t *link, fg_mavlink_kind_t kind, const char *name, uint32_t value,
                       uint32_t t_ms) {
    uint8_t payload[18];
    fg_set(payload, 4U, t_ms);
    fg_set(payload + 4, 4U, value);
    fg_mavlink_send(link, kind, payload, append(payload, 8U, sizeof payload, name));
}

void fg_flags_number(fg_mavlink_t *link, const char *name, uint32_t value, uint32_t t_ms) {
    send_named(link, FG_MAVLINK_NAMED_VALUE_INT, name, value, t_ms);
}

static void send_integrity(fg_mavlink_t *link, const fg_verdict_t *verdict) {
    const uint32_t jamming = UINT32_C(1) << FG_CHECK_JAMMING;
    const bool trusted = verdict->state == FG_STATE_TRUSTED;
    uint8_t payload[17] = {0U};
    memset(payload + 4, 0xFF, 4U); // The figures of merit and of quality are not available.
    memset(payload + 13, 0xFF, 4U);
    if ((verdict->reasons & jamming) != 0U) {
        payload[10] = THREAT_DETECTED;
    } else if (trusted && (verdict->active & jamming) != 0U) {
        payload[10] = THREAT_ABSENT;
    }
    payload[11] = trusted ? THREAT_ABSENT : THREAT_UNKNOWN;
    payload[11] = verdict->state == FG_STATE_SPOOFED ? THREAT_DETECTED : payload[11];
    fg_mavlink_send(link, FG_MAVLINK_GNSS_INTEGRITY, payload, sizeof payload);
}

void fg_flags_beat(fg_mavlink_t *link, const fg_verdict_t *verdict, fg_fault_t fault,
                   uint32_t now_ms) {
    static const uint16_t float_tops[] = {0x0000U, 0x3F80U, 0x4000U, 0x4040U, 0x4080U}; // 0 to 4.
    uint8_t payload[9] = {0U, 0U, 0U, 0U, ONBOARD_CONTROLLER, AUTOPILOT_INVALID, 0U, 0U, 3U};
    fg_set(payload, 4U, HEARTBEAT_MARK | verdict->state);
    payload[7] = fault != FG_FAULT_NONE ? STATE_EMERGENCY : STATE_ACTIVE;
    payload[7] = verdict->state == FG_STATE_SPOOFED ? STATE_CRITICAL : payload[7];
    fg_mavlink_send(link, FG_MAVLINK_HEARTBEAT, payload, sizeof payload);
    send_integrity(link, verdict);
    send_named(link, FG_MAVLINK_NAMED_VALUE_FLOAT, "GNSS_STATE",
               (uint32_t)float_tops[verdict->state] << 16U, now_ms);
}

uint32_t fg_flags_milliseconds(int64_t t_us) { return (uint32_t)((uint64_t)t_us / 1000U); }

void fg_flags_change(fg_mavlink_t *link, const fg_verdict_t *verdict) {
    const uint32_t t_ms = fg_flags_milliseconds(verdict->t_us);
    send_integrity(link, verdict);
    fg_flags_number(link, "FG_REASONS", verdict->reasons, t_ms);
    fg_flags_number(link, "FG_STATE", verdict->state, t_ms);
}

void fg_flags_headline(fg_mavlink_t *link, const fg_verdict_t *verdict) {
    static const char *const states[] = {"GNSS unknown", "GNSS trusted", "GNSS degraded",
                                         "GNSS suspect", "GNSS SPOOFED"};
    static const uint8_t severities[] = {WARNING, INFO, WARNING, WARNING, CRITICAL};
    say(link, severities[verdict->state], states[verdict->state],
        verdict->reasons != 0U ? ": " : "", fg_reason_text(verdict->reasons));
}

void fg_flags_fault(fg_mavlink_t *link, fg_fault_t fault) {
    static const char *const causes[] = {"", "self-test failed", "crash", "watchdog"};
    say(link, ERROR, "fixguard FAULT: ", causes[fault], "; GNSS unwatched");
}

void fg_flags_denial(fg_mavlink_t *link, bool denying) {
    say(link, denying ? CRITICAL : WARNING, "fixguard: GNSS ", denying ? "is cut" : "given back",
        "");
}

void fg_flags_version(fg_mavlink_t *link, bool deny_gnss) {
    uint8_t payload[44] = {0U};
    say(link, INFO, "fixguard " FG_VERSION, deny_gnss ? " deny-gnss model " : " warn model ",
        FG_MODEL_SHA256);
    fg_set(payload, 4U, CAPABILITY_MAVLINK2);
    fg_set(payload + 16, 4U, FG_VERSION_NUMBER << 8U | RELEASE_OFFICIAL);
    memcpy(payload + 36, FG_MODEL_SHA256, 8U); // flight_custom_version, shown as text.
    fg_mavlink_send(link, FG_MAVLINK_AUTOPILOT_VERSION, payload, sizeof payload);
}

void fg_flags_acknowledge(fg_mavlink_t *link, const fg_mavlink_message_t *order, bool accepted) {
    uint8_t payload[10] = {order->payload[28], order->payload[29]};
    payload[2] = accepted ? 0U : RESULT_UNSUPPORTED;
    payload[8] = order->system;
    payload[9] = order->component;
    fg_mavlink_send(link, FG_MAVLINK_COMMAND_ACK, payload, sizeof payload);
}

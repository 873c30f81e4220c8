/// As much of MAVLink as the guard speaks: it writes version 2, and reads versions 1 and 2.
#ifndef FG_MAVLINK_H
#define FG_MAVLINK_H

#include "fg_ring.h"

/// A message's id, with its CRC_EXTRA above it.
typedef enum {
    FG_MAVLINK_HEARTBEAT = 50 << 16,
    FG_MAVLINK_COMMAND_INT = 75 | 158 << 16,
    FG_MAVLINK_COMMAND_LONG = 76 | 152 << 16,
    FG_MAVLINK_COMMAND_ACK = 77 | 143 << 16,
    FG_MAVLINK_AUTOPILOT_VERSION = 148 | 178 << 16,
    FG_MAVLINK_NAMED_VALUE_FLOAT = 251 | 170 << 16,
    FG_MAVLINK_NAMED_VALUE_INT = 252 | 44 << 16,
    FG_MAVLINK_STATUSTEXT = 253 | 83 << 16,
    FG_MAVLINK_GNSS_INTEGRITY = 441 | 169 << 16
} fg_mavlink_kind_t;

enum {
    FG_MAVLINK_COMPONENT = 191, ///< An onboard computer, as the daemon is.
    FG_MAVLINK_MAX_READ_BYTES = 35,
    FG_MAVLINK_MAX_WRITE_BYTES = 51
};

typedef struct {
    fg_mavlink_kind_t kind;
    uint8_t system;
    uint8_t component;
    uint8_t payload[FG_MAVLINK_MAX_READ_BYTES]; ///< With its trailing zeros put back.
} fg_mavlink_message_t;

typedef struct {
    fg_ring_t out;
    uint8_t system; ///< Ours, which is the vehicle's.
    uint8_t sequence;
    uint8_t size;
    uint8_t in[12 + FG_MAVLINK_MAX_READ_BYTES];
    uint8_t storage[640];
} fg_mavlink_t;

/// Needs a link that is all zeros.
void fg_mavlink_init(fg_mavlink_t *self);

/// Queues the whole message, or drops it and counts its bytes in `out.dropped`.
void fg_mavlink_send(fg_mavlink_t *self, fg_mavlink_kind_t kind, const uint8_t *payload,
                     size_t size);

/// How many of these bytes begin no message, and need not be given to fg_mavlink_take().
size_t fg_mavlink_skip(const fg_mavlink_t *self, const uint8_t *data, size_t size);

/// True if this byte completes a HEARTBEAT, COMMAND_LONG or COMMAND_INT. Signatures are not
/// checked.
bool fg_mavlink_take(fg_mavlink_t *self, uint8_t byte, fg_mavlink_message_t *out);

#endif

/// Passes the receiver's bytes on, less the frames that only the guard asked for.
///
/// It runs in the interrupt, in constant time for each byte. A frame for the autopilot waits only
/// for its own header. A frame to be hidden is held to its end, and dropped only if its checksum is
/// good: whatever is not such a frame reaches the autopilot, in order.
#ifndef FG_RELAY_H
#define FG_RELAY_H

#include "fg_messages.h"
#include "fg_ring.h"
#include "fixguard.h"

enum { FG_TOO_LONG = 2 }; ///< Frames in a row that cannot be held: one such header may be noise.

/// The main loop may write the volatile fields.
typedef struct {
    fg_ring_t out;
    /// The rate at which the guard has turned each message on; zero if it has not.
    volatile uint8_t ours[FG_MESSAGE_COUNT];
    volatile bool polled[FG_MESSAGE_COUNT];      ///< The autopilot has asked for one of these.
    volatile uint8_t too_long[FG_MESSAGE_COUNT]; ///< Counts up to FG_TOO_LONG, and stays.
    volatile uint16_t query;                     ///< The guard's request that awaits its answer.
    volatile uint8_t port;                       ///< Which of the receiver's ports this line is.
    volatile uint32_t hidden_bytes;
    size_t held;    ///< Bytes beyond the ring's head.
    size_t length;  ///< Of the UBX frame being held, once that is known.
    size_t passing; ///< Bytes that remain of a frame that is going through.
    uint8_t header[FG_UBX_HEADER_BYTES + 2];
    uint8_t sums[2];
    uint8_t idle_ms;
    uint8_t storage[FG_LINE_BYTES + 128];
} fg_relay_t;

/// Needs a relay that is all zeros.
void fg_relay_init(fg_relay_t *self);

void fg_relay_take(fg_relay_t *self, uint8_t byte);

/// Once a millisecond.
void fg_relay_tick(fg_relay_t *self);

#endif

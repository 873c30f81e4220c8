/// Takes the fix out of the messages on their way to the autopilot, with no delay.
///
/// It knows a message by its first bytes wherever they stand, so no false start can carry a fix
/// past it. It moves a checksum by as much as it moves the content: a good frame stays good, and a
/// damaged one stays damaged.
#ifndef FG_DENIAL_H
#define FG_DENIAL_H

#include <stdbool.h>
#include <stdint.h>

/// Starts as zeros.
typedef struct {
    uint64_t recent; ///< The latest bytes, the last one lowest.
    const struct fg_ubx_edit *frame;
    const struct fg_nmea_edit *sentence;
    uint16_t offset;
    uint8_t payload_bytes;
    uint8_t sum_changes[2];
    uint8_t field;
    uint8_t parity_change;
    uint8_t digits; ///< Of the sentence's checksum that are still to come.
} fg_denial_t;

/// Returns the byte to send in place of `byte`. `denying` counts at the start of each message.
uint8_t fg_denial_edit(fg_denial_t *self, uint8_t byte, bool denying);

#endif

/// Turns on the messages that the detector needs and the line has room for, in the receiver's RAM.
///
/// A message that is on already, or that the autopilot turns on, is the autopilot's: its rate is
/// left alone and it is not hidden.
#ifndef FG_SETUP_H
#define FG_SETUP_H

#include "fg_relay.h"

enum { FG_MAX_REQUEST_BYTES = FG_UBX_OVERHEAD_BYTES + 13 };

/// Starts as zeros, but for `relay`. `reported_baud` may be read and cleared.
typedef struct {
    fg_relay_t *relay;
    uint32_t reported_baud; ///< What the receiver has said of its port.
    uint32_t asked_ms;
    uint32_t rested_ms;
    uint32_t awaited_ms;
    uint32_t window_ms; ///< When the present count of traffic began.
    uint32_t window_bytes;
    uint32_t window_hidden_bytes;
    uint32_t traffic_bytes_s; ///< The autopilot's own.
    uint32_t planned_bytes;   ///< Of the guard's messages in one burst, so far in this round.
    uint32_t epoch_ms;
    uint32_t answer;
    uint16_t sizes_bytes[FG_MESSAGE_COUNT]; ///< The longest seen.
    uint16_t asked;                         ///< The kind of request that awaits its answer.
    uint8_t step;
    uint8_t index;   ///< Of the message in hand.
    uint8_t rate;    ///< That it is to be given.
    uint8_t awaited; ///< The autopilot's requests that the receiver has yet to answer.
    uint8_t devices; ///< Where the autopilot last saved the settings.
    bool answered;
    bool overtaken; ///< The autopilot has set the message in hand.
    bool has_keys;
    bool has_traffic;
    bool responsive;
    bool changed;  ///< Another round is needed.
    bool saved;    ///< The autopilot has saved the guard's messages along with its own.
    bool unsaving; ///< This round undoes that.
} fg_setup_t;

/// Begins afresh, as after a change of baud rate.
void fg_setup_restart(fg_setup_t *self, uint32_t now_ms);

/// Notes a frame from the autopilot. Returns the baud rate that it orders for this line, or zero.
uint32_t fg_setup_see_command(fg_setup_t *self, const fg_frame_t *frame, uint32_t now_ms);

/// Notes a UBX frame from the receiver.
void fg_setup_see_answer(fg_setup_t *self, const fg_frame_t *frame, uint32_t baud);

/// `received_bytes` counts all that the receiver has sent.
void fg_setup_tick(fg_setup_t *self, uint32_t baud, uint32_t received_bytes, uint32_t now_ms);

/// Writes the request that is due and returns its size, or zero. Nothing changes until
/// fg_setup_sent().
size_t fg_setup_request(const fg_setup_t *self, uint8_t frame[FG_MAX_REQUEST_BYTES]);

void fg_setup_sent(fg_setup_t *self, const uint8_t *frame, uint32_t now_ms);

#endif

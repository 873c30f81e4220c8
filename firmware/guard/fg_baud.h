/// Keeps both ports at the receiver's baud rate, so that the autopilot finds and changes that rate
/// just as it would over a wire.
#ifndef FG_BAUD_H
#define FG_BAUD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/// `baud` and `locked` may be read.
typedef struct {
    uint32_t baud;
    uint32_t ordered; ///< By the autopilot, and not yet taken up; else zero.
    uint32_t ordered_ms;
    uint32_t before; ///< The rate to go back to if the receiver has refused an order; else zero.
    uint32_t changed_ms;
    uint32_t garbled_ms;
    uint32_t loose_bytes; ///< Since the last good frame or change of rate.
    uint32_t errors;      ///< Likewise.
    uint8_t guess;
    bool locked; ///< A good frame has come at this rate.
} fg_baud_t;

/// Starts at `baud`, or if that is zero at the likeliest rate.
void fg_baud_init(fg_baud_t *self, uint32_t baud);

/// Says that the receiver has been told to change its rate.
void fg_baud_order(fg_baud_t *self, uint32_t baud, uint32_t now_ms);

/// Counts bytes from the receiver, and its framing errors.
void fg_baud_hear(fg_baud_t *self, size_t bytes, uint32_t errors, uint32_t now_ms);

void fg_baud_hear_frame(fg_baud_t *self);

/// Whether bytes have been coming for too long without a good frame.
bool fg_baud_garbled(const fg_baud_t *self, uint32_t now_ms);

/// True if it has changed the ports' rate.
bool fg_baud_tick(fg_baud_t *self, uint32_t now_ms);

#endif

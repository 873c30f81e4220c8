#include "fg_baud.h"

#include <string.h>

#include "fg_board.h"

#define LEAST_BAUD 4800U
#define MOST_BAUD 921600U
// An order and its line end may be queued behind one of the guard's requests.
#define ORDER_BITS 300U
// Receivers talk once a second or more, and answer within one.
#define DWELL_MS 1200U
// Two turns for a rate that has worked, or was ordered: the receiver first empties its buffer.
#define PATIENCE_MS 2500U
// More than the line end that trails a good sentence.
#define LOOSE_BYTES 8U
// The right rate gives a few, from joining in the middle of a byte.
#define WRONG_RATE_ERRORS 32U

// u-blox's two defaults, then what the autopilots save in it.
static const uint32_t guesses[] = {38400U, 9600U,   230400U, 115200U, 460800U,
                                   57600U, 921600U, 19200U,  4800U};

static void change(fg_baud_t *self, uint32_t baud, uint32_t now_ms) {
    self->baud = baud;
    self->changed_ms = now_ms;
    self->loose_bytes = self->errors = 0U;
    self->locked = false;
    fg_board_set_baud(FG_PORT_RECEIVER, baud);
    fg_board_set_baud(FG_PORT_AUTOPILOT, baud);
}

void fg_baud_init(fg_baud_t *self, uint32_t baud) {
    memset(self, 0, sizeof *self);
    change(self, baud != 0U ? baud : guesses[self->guess++], 0U);
    self->locked = baud != 0U;
}

void fg_baud_order(fg_baud_t *self, uint32_t baud, uint32_t now_ms) {
    if (baud >= LEAST_BAUD && baud <= MOST_BAUD && baud != self->baud) {
        self->ordered = baud;
        self->ordered_ms = now_ms;
    }
}

void fg_baud_hear(fg_baud_t *self, size_t bytes, uint32_t errors, uint32_t now_ms) {
    if (self->loose_bytes < LOOSE_BYTES) {
        self->garbled_ms = now_ms;
    }
    self->loose_bytes += (uint32_t)bytes;
    self->errors += errors;
}

void fg_baud_hear_frame(fg_baud_t *self) {
    self->loose_bytes = self->errors = 0U;
    self->guess = 0U;
    self->before = 0U;
    self->locked = true;
}

bool fg_baud_garbled(const fg_baud_t *self, uint32_t now_ms) {
    const uint32_t garbled_ms = now_ms - self->garbled_ms;
    const bool likely = self->locked || self->before != 0U;
    return self->loose_bytes >= LOOSE_BYTES &&
           (likely ? garbled_ms >= PATIENCE_MS
                   : garbled_ms >= DWELL_MS || self->errors >= WRONG_RATE_ERRORS);
}

bool fg_baud_tick(fg_baud_t *self, uint32_t now_ms) {
    const bool unanswered =
        !self->locked && self->loose_bytes < LOOSE_BYTES && now_ms - self->changed_ms >= DWELL_MS;
    if (self->ordered != 0U) {
        if (now_ms - self->ordered_ms < 2U + 1000U * ORDER_BITS / self->baud) {
            return false;
        }
        self->before = self->baud;
        change(self, self->ordered, now_ms);
        self->ordered = 0U;
    } else if (!unanswered && !fg_baud_garbled(self, now_ms)) {
        return false;
    } else if (self->locked && self->errors < LOOSE_BYTES) {
        self->loose_bytes = 0U; // A wrong rate gives framing errors. This is some other damage.
        return false;
    } else if (self->before != 0U) {
        change(self, self->before, now_ms);
        self->before = 0U;
    } else {
        change(self, guesses[self->guess], now_ms);
        self->guess = (uint8_t)((self->guess + 1U) % (sizeof guesses / sizeof guesses[0]));
    }
    return true;
}

#include "fg_relay.h"

#include "fg_math.h"

#define UBX_SYNC_1 0xB5U
#define UBX_SYNC_2 0x62U
#define RTCM_SYNC 0xD3U
// A receiver does not pause within a frame, so one that stops for this long was cut short.
#define CUT_SHORT_MS 30U
#define RATES_BYTES 16U // A CFG-MSG that answers with a message's rate on each of six ports.
#define ACK_BYTES 10U

void fg_relay_init(fg_relay_t *self) {
    fg_ring_init(&self->out, self->storage, sizeof self->storage);
    self->port = 1U; // UART1, until the receiver says otherwise.
}

static uint8_t *held_byte(fg_relay_t *self, size_t offset) {
    return &self->storage[fg_ring_after(&self->out, self->out.head, offset)];
}

/// Lets go of what is held. `length` is that of the frame which it begins, or zero.
static void release(fg_relay_t *self, size_t length) {
    self->out.head = fg_ring_after(&self->out, self->out.head, self->held);
    self->passing = length > self->held ? length - self->held : 0U;
    self->held = 0U;
}

static bool is_ours(const fg_relay_t *self, uint32_t kind) {
    const size_t index = fg_message_index(kind);
    return index < FG_MESSAGE_COUNT && self->ours[index] != 0U;
}

/// Decides from the header alone.
static bool must_hold(fg_relay_t *self) {
    const uint16_t kind = fg_kind(&self->header[2]);
    const size_t index = fg_message_index(kind);
    const bool fits = self->length <= FG_LINE_BYTES;
    if (index < FG_MESSAGE_COUNT) {
        const bool polled = self->polled[index];
        self->polled[index] = false;
        if (self->too_long[index] < FG_TOO_LONG) {
            self->too_long[index] = fits ? 0U : (uint8_t)(self->too_long[index] + 1U);
        }
        return self->ours[index] != 0U && fits && !polled;
    }
    if (kind == FG_ACK_ACK || kind == FG_ACK_NAK) {
        return self->query != 0U && self->length == ACK_BYTES;
    }
    return (self->query != 0U && kind == self->query && fits) ||
           (kind == FG_CFG_MSG && self->length == RATES_BYTES);
}

/// ArduPilot polls the rates of messages that it does not want, and turns off any that is on.
static void say_it_is_off(fg_relay_t *self) {
    const size_t offset = FG_UBX_HEADER_BYTES + 2U + self->port;
    const uint8_t rate = *held_byte(self, offset);
    *held_byte(self, offset) = 0U;
    *held_byte(self, RATES_BYTES - 2U) = (uint8_t)(self->sums[0] - rate);
    *held_byte(self, RATES_BYTES - 1U) =
        (uint8_t)(self->sums[1] - rate * (RATES_BYTES - 2U - offset));
}

/// The receiver answers in order, and the guard asks only when the autopilot awaits nothing.
static bool answers_query(fg_relay_t *self, uint16_t kind, uint16_t subject) {
    const uint16_t query = self->query;
    const bool acknowledges = (kind == FG_ACK_ACK || kind == FG_ACK_NAK) && subject == query;
    if (query == 0U || (kind != query && !acknowledges)) {
        return false;
    }
    if (acknowledges || kind == FG_MON_COMMS) { // Only CFG messages are acknowledged.
        self->query = 0U;
    }
    return true;
}

static void end_frame(fg_relay_t *self) {
    const uint16_t kind = fg_kind(&self->header[2]);
    const uint16_t subject = fg_kind(&self->header[FG_UBX_HEADER_BYTES]);
    if (*held_byte(self, self->held - 2U) == self->sums[0] &&
        *held_byte(self, self->held - 1U) == self->sums[1]) {
        if (is_ours(self, kind) || answers_query(self, kind, subject)) {
            self->hidden_bytes += (uint32_t)self->held;
            self->held = 0U;
        } else if (kind == FG_CFG_MSG && self->length == RATES_BYTES && is_ours(self, subject)) {
            say_it_is_off(self);
        }
    }
    release(self, 0U);
}

static void follow_ubx(fg_relay_t *self, uint8_t byte) {
    if (self->held == FG_UBX_HEADER_BYTES) {
        self->length = FG_UBX_OVERHEAD_BYTES + fg_get(&self->header[4], 2U);
    }
    if (self->held <= FG_UBX_HEADER_BYTES || self->held + 2U <= self->length) {
        self->sums[0] = (uint8_t)(self->sums[0] + byte);
        self->sums[1] = (uint8_t)(self->sums[1] + self->sums[0]);
    }
    if (self->held == FG_UBX_HEADER_BYTES && !must_hold(self)) {
        release(self, self->length <= FG_MAX_FRAME_BYTES ? self->length : 0U);
    } else if (self->held >= FG_UBX_OVERHEAD_BYTES && self->held == self->length) {
        end_frame(self);
    } else if (self->held == sizeof self->header && fg_kind(&self->header[2]) == FG_CFG_MSG &&
               self->query != FG_CFG_MSG &&
               !is_ours(self, fg_kind(&self->header[FG_UBX_HEADER_BYTES]))) {
        release(self, self->length);
    }
}

void fg_relay_take(fg_relay_t *self, uint8_t byte) {
    self->idle_ms = 0U;
    if (self->held == 1U && (self->header[0] == UBX_SYNC_1 ? byte != UBX_SYNC_2 : byte > 3U)) {
        release(self, 0U); // A false start; this byte may be a true one.
    }
    if (fg_ring_after(&self->out, self->out.head, self->held + 1U) == self->out.tail) {
        release(self, 0U);
        self->out.dropped++;
        return;
    }
    if (self->held < sizeof self->header) {
        self->header[self->held] = byte;
    }
    *held_byte(self, self->held++) = byte;
    if (self->passing > 0U) {
        release(self, self->passing);
    } else if (self->held < 3U) {
        self->sums[0] = self->sums[1] = 0U;
        if (self->header[0] != UBX_SYNC_1 && self->header[0] != RTCM_SYNC) {
            release(self, 0U);
        }
    } else if (self->header[0] == RTCM_SYNC) {
        release(self, 6U + fg_kind(&self->header[1]));
    } else {
        follow_ubx(self, byte);
    }
}

void fg_relay_tick(fg_relay_t *self) {
    self->idle_ms = fg_older(self->idle_ms);
    if (self->idle_ms == CUT_SHORT_MS) {
        release(self, 0U);
    }
}

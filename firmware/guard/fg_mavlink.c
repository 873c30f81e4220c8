#include "fg_mavlink.h"

#include <string.h>

#include "fg_messages.h"

#define START_1 0xFEU
#define START_2 0xFDU
#define HEADER_1_BYTES 6U
#define HEADER_2_BYTES 10U

// match() returns the frame's length, or one of these.
#define NO_MATCH ((size_t)0)
#define NEED_MORE SIZE_MAX

void fg_mavlink_init(fg_mavlink_t *self) {
    fg_ring_init(&self->out, self->storage, sizeof self->storage);
    self->system = 1U;
}

/// CRC-16/MCRF4XX of all behind the start byte, and then of CRC_EXTRA.
static uint32_t checksum(const uint8_t *frame, size_t size, fg_mavlink_kind_t kind) {
    uint32_t crc = 0xFFFFU;
    for (size_t i = 1U; i <= size; i++) {
        uint32_t mixed = (crc ^ (i < size ? frame[i] : (uint32_t)kind >> 16U)) & 0xFFU;
        mixed = (mixed ^ mixed << 4U) & 0xFFU;
        crc = crc >> 8U ^ mixed << 8U ^ mixed << 3U ^ mixed >> 4U;
    }
    return crc;
}

void fg_mavlink_send(fg_mavlink_t *self, fg_mavlink_kind_t kind, const uint8_t *payload,
                     size_t size) {
    uint8_t frame[HEADER_2_BYTES + FG_MAVLINK_MAX_WRITE_BYTES + 2U] = {START_2};
    while (size > 1U && payload[size - 1U] == 0U) {
        size--;
    }
    frame[1] = (uint8_t)size;
    frame[4] = self->sequence++;
    frame[5] = self->system;
    frame[6] = FG_MAVLINK_COMPONENT;
    fg_set(frame + 7, 2U, (uint32_t)kind);
    memcpy(frame + HEADER_2_BYTES, payload, size);
    size += HEADER_2_BYTES;
    fg_set(frame + size, 2U, checksum(frame, size, kind));
    fg_ring_write(&self->out, frame, size + 2U);
}

static size_t match(const uint8_t *data, size_t size, fg_mavlink_message_t *out) {
    static const fg_mavlink_kind_t kinds[] = {FG_MAVLINK_HEARTBEAT, FG_MAVLINK_COMMAND_INT,
                                              FG_MAVLINK_COMMAND_LONG};
    const bool old = data[0] == START_1;
    const size_t header = old ? HEADER_1_BYTES : HEADER_2_BYTES;
    if ((!old && data[0] != START_2) || (size > 1U && data[1] > FG_MAVLINK_MAX_READ_BYTES)) {
        return NO_MATCH;
    }
    if (size < header) {
        return NEED_MORE;
    }
    const uint8_t *sender = data + (old ? 3 : 5);
    const size_t end = header + data[1];
    for (size_t i = 0U; i < sizeof kinds / sizeof kinds[0]; i++) {
        if (fg_get(sender + 2, old ? 1U : 3U) != ((uint32_t)kinds[i] & 0xFFFFU)) {
            continue;
        }
        if (size < end + 2U) {
            return NEED_MORE;
        }
        if (fg_get(data + end, 2U) == checksum(data, end, kinds[i])) {
            *out = (fg_mavlink_message_t){kinds[i], sender[0], sender[1], {0U}};
            memcpy(out->payload, data + header, data[1]);
            return end + 2U;
        }
    }
    return NO_MATCH;
}

size_t fg_mavlink_skip(const fg_mavlink_t *self, const uint8_t *data, size_t size) {
    const uint8_t *at = data;
    const uint8_t *end = self->size == 0U ? data + size : data;
    while (at < end && (uint32_t)*at - START_2 > START_1 - START_2) {
        at++;
    }
    return (size_t)(at - data);
}

bool fg_mavlink_take(fg_mavlink_t *self, uint8_t byte, fg_mavlink_message_t *out) {
    size_t matched = NO_MATCH;
    size_t start = 0U;
    self->in[self->size++] = byte;
    // A false start costs one byte, so that a message behind it is still found.
    while (start < self->size && matched == NO_MATCH) {
        matched = match(self->in + start, self->size - start, out);
        start += matched == NEED_MORE ? 0U : matched == NO_MATCH ? 1U : matched;
    }
    self->size = (uint8_t)(self->size - start);
    for (size_t i = 0U; start > 0U && i < self->size; i++) {
        self->in[i] = self->in[start + i];
    }
    return matched != NO_MATCH && matched != NEED_MORE;
}

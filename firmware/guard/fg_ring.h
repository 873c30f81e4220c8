/// A queue of bytes between one writer and one reader, of which either may interrupt the other.
#ifndef FG_RING_H
#define FG_RING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t *bytes;
    size_t capacity;
    volatile size_t head;      ///< The writer's.
    volatile size_t tail;      ///< The reader's.
    volatile uint32_t dropped; ///< Bytes for which there was no room.
} fg_ring_t;

/// It holds one byte less than `capacity`.
void fg_ring_init(fg_ring_t *self, uint8_t *storage, size_t capacity);

/// The index `steps` after `index`, for steps up to the capacity.
static inline size_t fg_ring_after(const fg_ring_t *self, size_t index, size_t steps) {
    return index + steps < self->capacity ? index + steps : index + steps - self->capacity;
}

void fg_ring_put(fg_ring_t *self, uint8_t byte);

/// All of the bytes or none.
void fg_ring_write(fg_ring_t *self, const uint8_t *data, size_t size);

static inline bool fg_ring_empty(const fg_ring_t *self) { return self->head == self->tail; }

/// How many of the oldest bytes lie side by side, from `bytes + tail`.
size_t fg_ring_span(const fg_ring_t *self);

static inline void fg_ring_skip(fg_ring_t *self, size_t count) {
    self->tail = fg_ring_after(self, self->tail, count);
}

/// Needs a ring that is not empty.
uint8_t fg_ring_get(fg_ring_t *self);

#endif

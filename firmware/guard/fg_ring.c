#include "fg_ring.h"

void fg_ring_init(fg_ring_t *self, uint8_t *storage, size_t capacity) {
    *self = (fg_ring_t){storage, capacity, 0U, 0U, 0U};
}

void fg_ring_put(fg_ring_t *self, uint8_t byte) {
    const size_t head = self->head;
    const size_t next = fg_ring_after(self, head, 1U);
    if (next == self->tail) {
        self->dropped++;
        return;
    }
    ((volatile uint8_t *)self->bytes)[head] = byte; // Volatile, to come before the head moves.
    self->head = next;
}

void fg_ring_write(fg_ring_t *self, const uint8_t *data, size_t size) {
    const size_t used = fg_ring_after(self, self->head, self->capacity - self->tail);
    if (used + size >= self->capacity) {
        self->dropped += (uint32_t)size;
        return;
    }
    for (size_t i = 0U; i < size; i++) {
        fg_ring_put(self, data[i]);
    }
}

size_t fg_ring_span(const fg_ring_t *self) {
    const size_t head = self->head;
    return (head < self->tail ? self->capacity : head) - self->tail;
}

uint8_t fg_ring_get(fg_ring_t *self) {
    const uint8_t byte = ((volatile uint8_t *)self->bytes)[self->tail];
    fg_ring_skip(self, 1U);
    return byte;
}

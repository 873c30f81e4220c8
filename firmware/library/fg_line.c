#include "fg_line.h"

#include <string.h>

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

void fg_line_init(fg_line_t *self, uint8_t *storage, size_t capacity) {
    memset(self, 0, sizeof *self);
    self->bytes = storage;
    self->capacity = capacity;
}

size_t fg_line_put(fg_line_t *self, const uint8_t *data, size_t size, uint32_t now_ms) {
    if (self->start > 0U) {
        self->end -= self->start;
        // In pieces that do not overlap, which needs no memmove().
        for (size_t at = 0U; at < self->end; at += self->start) {
            memcpy(self->bytes + at, self->bytes + self->start + at,
                   least(self->start, self->end - at));
        }
        self->start = 0U;
    }
    const size_t taken = least(size, self->capacity - self->end);
    if (taken > 0U) {
        memcpy(self->bytes + self->end, data, taken);
        self->end += taken;
        self->heard_ms = now_ms;
    }
    return taken;
}

bool fg_line_next(fg_line_t *self, bool give_up, fg_frame_t *frame) {
    while (self->start < self->end) {
        const size_t size = self->end - self->start;
        frame->bytes = self->bytes + self->start;
        frame->kind = fg_frame_next(&self->framer, frame->bytes, size,
                                    give_up || size == self->capacity, &frame->size);
        self->start += frame->size;
        if (frame->kind != FG_FRAME_OTHER) {
            return frame->kind != FG_FRAME_INCOMPLETE;
        }
    }
    return false;
}

bool fg_line_quiet(const fg_line_t *self, uint32_t quiet_ms, uint32_t now_ms) {
    return self->start == self->end && now_ms - self->heard_ms >= quiet_ms;
}

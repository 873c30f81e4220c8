/// Gathers a serial line's bytes, however they are cut, into whole frames.
#ifndef FG_LINE_H
#define FG_LINE_H

#include "fg_frame.h"

/// Fields other than `framer` and `heard_ms` are private.
typedef struct {
    fg_framer_t framer;
    uint8_t *bytes;
    size_t capacity;
    size_t start;
    size_t end;
    uint32_t heard_ms; ///< When the latest byte was put.
} fg_line_t;

typedef struct {
    const uint8_t *bytes; ///< Good until the next fg_line_put().
    size_t size;
    fg_frame_kind_t kind;
} fg_frame_t;

/// The line keeps `storage`. A frame that is longer than `capacity` counts as damage.
void fg_line_init(fg_line_t *self, uint8_t *storage, size_t capacity);

/// Returns how many bytes it took: at least one, if fg_line_next() has been called until false.
size_t fg_line_put(fg_line_t *self, const uint8_t *data, size_t size, uint32_t now_ms);

/// The next frame with a good checksum. `give_up` stops waiting for the rest of an unfinished one,
/// and so finds the good frames behind a false start.
bool fg_line_next(fg_line_t *self, bool give_up, fg_frame_t *frame);

/// Whether no frame is under way, and no byte has come for `quiet_ms`.
bool fg_line_quiet(const fg_line_t *self, uint32_t quiet_ms, uint32_t now_ms);

#endif

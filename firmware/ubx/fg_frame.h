/// Splits a receiver's byte stream into UBX frames, NMEA sentences and RTCM 3 frames.
#ifndef FG_FRAME_H
#define FG_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FG_MAX_FRAME_BYTES = 8200,   ///< RXM-RAWX with all 255 measurements.
    FG_MAX_SENTENCE_BYTES = 1024 ///< The standard says 82; proprietary sentences run far longer.
};

typedef enum {
    FG_FRAME_INCOMPLETE = 0, ///< Offer the same bytes again with more behind them.
    FG_FRAME_UBX = 1,
    FG_FRAME_NMEA = 2, ///< From the `$` to the checksum.
    FG_FRAME_RTCM = 3,
    FG_FRAME_OTHER = 4 ///< One byte that begins no good frame.
} fg_frame_kind_t;

/// Starts as zeros.
typedef struct {
    uint64_t ubx_frames;
    uint64_t nmea_sentences;
    uint64_t rtcm_frames;
    uint64_t damaged_spans; ///< Runs of damaged bytes.
    uint64_t damaged_bytes; ///< Line ends, comments and a logger's wrapping text are not damage.
    uint8_t context;        ///< Private.
} fg_framer_t;

/// Classifies the start of `data` and sets `length`. A frame with a bad checksum costs one byte at
/// a time, so a good frame inside or behind it is still found. With `last`, no more bytes will come
/// and nothing is incomplete. Needs size > 0.
fg_frame_kind_t fg_frame_next(fg_framer_t *self, const uint8_t *data, size_t size, bool last,
                              size_t *length);

#endif

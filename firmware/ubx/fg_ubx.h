/// Decodes u-blox messages into observations, from u-blox 4 to F9, M10 and X20, and our own message
/// of correlator taps, which is framed the same way.
#ifndef FG_UBX_H
#define FG_UBX_H

#include "fg_frame.h"
#include "fg_observation.h"

enum {
    FG_UBX_MAX_SIGNALS = 255, ///< In one message.
    FG_UBX_EPOCH = 0x6601,    ///< Class and id of our message; docs/formats.md has its layout.
    FG_UBX_EPOCH_VERSION = 1
};

/// Starts as zeros.
typedef struct {
    fg_framer_t framer;
    uint64_t malformed; ///< Frames whose checksum is good but whose length contradicts their type.
    uint32_t uptime_ms;
    uint8_t epoch_version; ///< Of the latest FG_UBX_EPOCH, be it too new to read; zero if none.
} fg_ubx_t;

/// Decodes one whole frame that fg_frame_next() has passed. False if it holds nothing of use.
/// Gives `report->signal_count` signals from `first_signal`, which is zero. The rest of `capacity`
/// is scratch.
bool fg_ubx_decode(fg_ubx_t *self, const uint8_t *frame, fg_report_t *report, fg_signal_t *signals,
                   size_t capacity);

/// Where an NMEA sentence lies in the input, and the empty report that keeps its place in order.
typedef struct {
    uint32_t offset;
    uint32_t length;
    uint32_t report;
} fg_sentence_t;

/// The caller's arrays. `sentences` is as long as `reports`, or NULL to leave NMEA out.
typedef struct {
    fg_report_t *reports;
    fg_signal_t *signals;
    fg_sentence_t *sentences;
    size_t report_capacity;
    size_t signal_capacity;
    size_t report_count;
    size_t signal_count;
    size_t sentence_count;
} fg_ubx_batch_t;

/// Frames and decodes into an emptied batch until the bytes or the room run out. Returns the bytes
/// used; offer the rest again. `last` is as for fg_frame_next().
size_t fg_ubx_read(fg_ubx_t *self, const uint8_t *data, size_t size, bool last,
                   fg_ubx_batch_t *batch);

#endif

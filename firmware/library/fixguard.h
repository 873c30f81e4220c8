/// fixguard for flight firmware: a receiver's bytes or your own observations in, a verdict out.
///
/// For C99 and C++. It uses no heap, no floating point, no globals and no clock: the caller owns
/// the state, and passes `now_ms` from any millisecond counter that wraps at 2^32. Calls on one
/// detector must not overlap.
#ifndef FIXGUARD_H
#define FIXGUARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "fg_line.h"
#include "fg_monitor.h"
#include "fg_timeline.h"
#include "fg_ubx.h"
#include "fg_verdict.h"
#include "fg_version.h"

enum {
    /// A line of this size holds RXM-RAWX with 112 signals. The first FG_MAX_SIGNALS are judged.
    FG_LINE_BYTES = 24 + 32 * 112,
    FG_MAX_CHANGES = 4
};

/// About 17 KB. `judge.verdict` is the present verdict, and `judge` may be given to the functions
/// of fg_verdict.h; the rest is private.
typedef struct {
    fg_judge_t judge;
    fg_timeline_t timeline;
    fg_monitor_t monitor;
    fg_ubx_t ubx;
    fg_signal_t signals[FG_MAX_SIGNALS];
    fg_verdict_t changes[FG_MAX_CHANGES];
    int64_t host_us;
    int64_t paced_us; ///< The data's time and the host's when they were last compared.
    int64_t paced_host_us;
    uint32_t now_ms;
    uint32_t advanced_ms; ///< When the data's time last moved on.
    uint32_t told_reasons;
    uint32_t oldest_change;
    uint8_t told_state;
    uint8_t change_count;
    bool live;    ///< The data's time keeps step with the host's.
    bool flowing; ///< It has moved lately.
    bool has_receiver;
} fg_detector_t;

/// False if the model fails its self-test: do not use the detector then.
bool fg_detector_init(fg_detector_t *self);

/// Takes a u-blox's bytes, or frames of correlator taps, in pieces of any size.
void fg_detector_read(fg_detector_t *self, fg_line_t *line, const uint8_t *data, size_t size,
                      uint32_t now_ms);

/// The same for one UBX frame whose checksum is good.
///
/// Taps may come beside a u-blox's messages. Once a u-blox has been heard, it keeps the time and
/// gives the ranges, C/N0 and fix, and only the correlators are taken from the frames of taps.
void fg_detector_take_frame(fg_detector_t *self, const uint8_t *frame, uint32_t now_ms);

/// Takes observations from any other receiver. Rewrites the report's time.
void fg_detector_observe(fg_detector_t *self, fg_report_t *report, const fg_signal_t *signals,
                         uint32_t now_ms);

/// Call it ten times a second or more, with or without data: trust lapses 3.5 s after the last.
/// A `line` that has fallen quiet is judged without waiting for the next epoch. It may be NULL.
void fg_detector_tick(fg_detector_t *self, const fg_line_t *line, uint32_t now_ms);

/// Hands over the oldest change of state, or new reason, that has not been fetched. If more than
/// FG_MAX_CHANGES wait, the oldest are lost. `t_us` counts from the first epoch.
bool fg_detector_next_change(fg_detector_t *self, fg_verdict_t *out);

/// The most telling of a verdict's `reasons`, in at most 36 characters; empty if there are none.
const char *fg_reason_text(uint32_t reasons);

#ifdef __cplusplus
}
#endif

#endif

/// Turns the stamps of a receiver's several clocks into time since the stream began.
#ifndef FG_TIMELINE_H
#define FG_TIMELINE_H

#include <stdbool.h>
#include <stddef.h>

#include "fg_observation.h"

enum {
    FG_GAP_US = 5000000, ///< A longer forward step is a gap in the data.
    FG_NO_HOST_TIME = -1
};

typedef struct {
    int64_t stamp_us;          ///< The latest stamp.
    int64_t offset_us;         ///< Stamp plus offset is time on the line.
    int64_t earlier_offset_us; ///< The offset before the clock last fell back.
    int32_t interval_us;
    bool started;
    bool has_earlier;
    bool unset; ///< At the latest stamp the receiver had reported no fix, and never one.
} fg_stamp_clock_t;

typedef struct {
    fg_stamp_clock_t clocks[4];
    int64_t now_us;
    int64_t host_us; ///< Host time when `now_us` last advanced.
    bool had_fix;
    bool had_no_fix;
} fg_timeline_t;

void fg_timeline_init(fg_timeline_t *self);

/// Rewrites each report's `t_us` as time since the first stamp, and its `stamp` as placed.
///
/// Rollovers of the week and the day are seamless. A step back, as at a receiver restart, takes one
/// epoch's time. A step forward is a gap, unless the receiver is setting its clock before its first
/// fix, or the host's clock shows that no such time has passed. One clock's reports may lag
/// another's by up to three seconds, so `t_us` is ordered only within a clock.
///
/// `host_us` is a monotonic clock at arrival on a live link, and FG_NO_HOST_TIME for a file.
void fg_timeline_place(fg_timeline_t *self, fg_report_t *reports, size_t count, int64_t host_us);

#endif

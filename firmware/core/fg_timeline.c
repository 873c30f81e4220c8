#include "fg_timeline.h"

#include <string.h>

#include "fg_math.h"

#define WEEK_US (604800 * FG_SECOND_US)
#define DAY_US (86400 * FG_SECOND_US)
// Further from the rollover than this, a step back is a restart.
#define ROLLOVER_US (3600 * FG_SECOND_US)
// A saturated UART delivers one kind of message a few epochs after another.
#define MAX_LAG_US (3 * FG_SECOND_US)
// Before its first fix a receiver counts from zero or from a stale real-time clock.
#define CLOCK_SETTING_US (600 * FG_SECOND_US)
// Learning the leap seconds moves UTC by up to 18 s.
#define LEAP_SECONDS_US (20 * FG_SECOND_US)

void fg_timeline_init(fg_timeline_t *self) {
    memset(self, 0, sizeof *self);
    self->host_us = FG_NO_HOST_TIME;
}

static void unwrap(fg_stamp_clock_t *clock, int64_t stamp_us, int64_t period_us) {
    int64_t turn_us = 0;
    if (stamp_us + period_us - clock->stamp_us < ROLLOVER_US) {
        turn_us = period_us;
    } else if (clock->stamp_us + period_us - stamp_us < MAX_LAG_US) {
        turn_us = -period_us; // A late message from before the rollover.
    }
    clock->stamp_us -= turn_us;
    clock->offset_us += turn_us;
    clock->earlier_offset_us += turn_us;
}

static void report_step(fg_report_t *report, int64_t step_us) {
    if (step_us > LEAP_SECONDS_US || step_us < -LEAP_SECONDS_US) {
        report->present |= FG_REPORT_TIME_STEP;
        report->time_step_s = fg_narrow(fg_milliseconds(step_us) / 1000);
    }
}

static void follow(fg_timeline_t *self, fg_stamp_clock_t *clock, fg_report_t *report,
                   int64_t host_us) {
    const int64_t stamp_us = report->t_us;
    unwrap(clock, stamp_us, report->stamp == FG_STAMP_UTC ? DAY_US : WEEK_US);
    const int64_t step_us = stamp_us - clock->stamp_us;
    const int64_t ahead_us = stamp_us + clock->offset_us - self->now_us;
    if (ahead_us >= -MAX_LAG_US && ahead_us <= FG_GAP_US) {
        if (step_us > 0) {
            clock->interval_us = fg_limit64(step_us, (int32_t)FG_SECOND_US);
        }
        return;
    }

    report->present |= FG_REPORT_TIME_BREAK;
    const int64_t next_us = clock->stamp_us + clock->offset_us + clock->interval_us;
    const int64_t seamless_us = (next_us > self->now_us ? next_us : self->now_us) - stamp_us;
    const int64_t earlier_ahead_us = stamp_us + clock->earlier_offset_us - self->now_us;
    const int64_t waited_us = host_us - self->host_us;
    if (clock->has_earlier && earlier_ahead_us >= -MAX_LAG_US && earlier_ahead_us < ROLLOVER_US &&
        (ahead_us < 0 || earlier_ahead_us < ahead_us)) {
        // Back on its old track: the receiver has found the time again after a restart.
        clock->offset_us = clock->earlier_offset_us;
        clock->has_earlier = false;
    } else if (ahead_us < 0) {
        if (step_us < 0 || !clock->has_earlier) {
            clock->earlier_offset_us = clock->offset_us;
            clock->has_earlier = true;
        }
        clock->offset_us = seamless_us;
        report_step(report, step_us < 0 ? step_us : 0);
    } else if (clock->unset && ahead_us > CLOCK_SETTING_US) {
        clock->offset_us = seamless_us;
    } else if (host_us != FG_NO_HOST_TIME && ahead_us > waited_us + FG_GAP_US) {
        clock->offset_us = self->now_us + waited_us - stamp_us;
        report_step(report, ahead_us - waited_us);
    }
}

static void place(fg_timeline_t *self, fg_report_t *report, int64_t host_us) {
    if ((report->present & FG_REPORT_FIX_TYPE) != 0U) {
        self->had_fix = self->had_fix || report->fix_type != FG_FIX_NONE;
        self->had_no_fix = self->had_no_fix || report->fix_type == FG_FIX_NONE;
    }
    if (report->stamp == FG_STAMP_NONE) {
        report->t_us = self->now_us;
    } else if (report->stamp < FG_STAMP_PLACED) {
        fg_stamp_clock_t *clock = &self->clocks[report->stamp - 1U];
        if (clock->started) {
            follow(self, clock, report, host_us);
        } else {
            clock->started = true;
            clock->offset_us = self->now_us - report->t_us;
            self->host_us = host_us;
        }
        clock->stamp_us = report->t_us;
        clock->unset = self->had_no_fix && !self->had_fix;
        report->t_us += clock->offset_us;
    }
    report->stamp = FG_STAMP_PLACED;
    if (report->t_us > self->now_us) {
        self->now_us = report->t_us;
        self->host_us = host_us;
    }
}

void fg_timeline_place(fg_timeline_t *self, fg_report_t *reports, size_t count, int64_t host_us) {
    for (size_t i = 0U; i < count; i++) {
        place(self, &reports[i], host_us);
    }
}

// Cuts the stream into windows and hands each observation to the parts that use it.
#include <string.h>

#include "fg_parts.h"

#define WINDOW_US FG_SECOND_US
// The stamps of one epoch differ by the receiver's clock bias; this is less than a 50 Hz epoch.
#define EPOCH_SLACK_US 15000
// Satellites move half a degree a minute: after this the baselines describe another sky.
#define FORGET_US (300 * FG_SECOND_US)

void fg_monitor_init(fg_monitor_t *self) {
    memset(self, 0, sizeof *self);
    fg_ranges_init(&self->ranges);
    fg_front_end_init(&self->front_end);
}

static void observe_signal(fg_monitor_t *self, const fg_signal_t *signal, uint32_t t_us) {
    if (signal->system >= FG_SYSTEM_COUNT || signal->band >= FG_BAND_COUNT) {
        self->dropped.invalid++;
        return;
    }
    if ((signal->present & ~FG_SIGNAL_ELEVATION) == 0) {
        fg_sky_observe_untracked(&self->sky, signal);
        return;
    }
    fg_track_t *track = fg_tracks_claim(self, signal);
    if (track == NULL) {
        self->dropped.no_room++;
        return;
    }
    track->software = (signal->present & (FG_SIGNAL_CORRELATORS | FG_SIGNAL_SOFTWARE)) != 0U;
    fg_sky_observe(track, signal);
    if ((signal->present & FG_SIGNAL_RANGE) != 0U) {
        fg_ranges_observe(&self->ranges, track, signal, t_us);
    }
    if ((signal->present & FG_SIGNAL_CORRELATORS) != 0U && signal->band == FG_BAND_L1) {
        fg_peaks_observe(track, signal);
        if ((signal->present & FG_SIGNAL_TAPS) != 0U) {
            fg_taps_observe(self, track, signal);
        }
    }
}

/// Receivers send the same messages each second, so after two alike the last one is known, and a
/// window need not wait for the next epoch or for silence.
static void count_epoch(fg_monitor_t *self) {
    if (!self->open || self->late) {
        self->expected_reports =
            self->epoch_reports == self->closing_reports ? self->epoch_reports : 0U;
        self->closing_reports = self->epoch_reports;
    }
    self->epoch_reports = 0U;
    self->late = false;
}

static void advance(fg_monitor_t *self, int64_t t_us) {
    const int64_t step_us = t_us - self->now_us;
    if (step_us > FORGET_US && self->started) {
        const fg_dropped_t dropped = self->dropped;
        fg_monitor_init(self);
        self->dropped = dropped;
    } else if (step_us > FG_CONTINUITY_MS * 1000) {
        // The receiver may have restarted, or been carried off, while nothing was heard.
        fg_ranges_break(self);
        fg_solution_break(&self->solution);
    }
    if (step_us > 0 || !self->started) {
        if (step_us > EPOCH_SLACK_US) {
            self->interval_us = fg_limit64(step_us, (int32_t)WINDOW_US);
            count_epoch(self);
        }
        self->now_us = t_us;
    }
    if (!self->started || self->now_us > self->deadline_us) {
        self->deadline_us = self->now_us + EPOCH_SLACK_US;
    }
    self->started = true;
}

static void observe(fg_monitor_t *self, const fg_report_t *report, const fg_signal_t *signals) {
    advance(self, report->t_us);
    if ((report->present & (FG_REPORT_TIME_BREAK | FG_REPORT_CLOCK_RESET)) != 0U) {
        fg_ranges_break(self);
    }
    if ((report->present & FG_REPORT_TIME_BREAK) != 0U) {
        fg_solution_break(&self->solution);
    }
    fg_solution_observe(&self->solution, report);
    fg_front_end_observe(&self->front_end, report);
    for (uint32_t i = 0U; i < report->signal_count; i++) {
        observe_signal(self, &signals[report->first_signal + i], (uint32_t)report->t_us);
    }
    fg_sky_observe_list(&self->sky, report->listed_systems);
    self->late = self->late || (!self->open && self->epoch_reports > 0U);
    self->open = true;
    self->epoch_reports = fg_older(self->epoch_reports);
    if (self->epoch_reports == self->expected_reports) {
        fg_monitor_end_epoch(self);
    }
}

size_t fg_monitor_observe(fg_monitor_t *self, const fg_report_t *reports, size_t count,
                          const fg_signal_t *signals) {
    size_t taken = 0U;
    for (; taken < count && !self->due; taken++) {
        const fg_report_t *report = &reports[taken];
        if (report->present == 0U && report->signal_count == 0U && report->listed_systems == 0U) {
            continue;
        }
        if (self->open && report->t_us > self->deadline_us) {
            self->due = true;
            break;
        }
        observe(self, report, signals);
    }
    return taken;
}

bool fg_monitor_due(const fg_monitor_t *self) { return self->due; }

void fg_monitor_end_epoch(fg_monitor_t *self) {
    self->due = self->due || (self->open && self->now_us + self->interval_us > self->deadline_us);
}

void fg_monitor_end_stream(fg_monitor_t *self) { self->due = self->open; }

void fg_monitor_close(fg_monitor_t *self, fg_baselines_t baselines, fg_features_t *out) {
    const bool learn = baselines != FG_BASELINES_HOLD;
    int16_t *features = out->values;
    out->t_us = self->now_us;
    for (int32_t i = 0; i < FG_FEATURE_COUNT; i++) {
        features[i] = FG_ABSENT;
    }
    if (baselines == FG_BASELINES_RENEW) {
        fg_sky_renew(self);
        fg_peaks_renew(self);
        fg_front_end_init(&self->front_end);
    }
    fg_sky_close(self, learn, features);
    fg_ranges_close(self, learn, features);
    fg_peaks_close(self, learn, features);
    fg_taps_close(self, baselines, features);
    fg_solution_close(&self->solution, features);
    fg_front_end_close(&self->front_end, learn, features);
    fg_tracks_close(self);
    self->deadline_us += WINDOW_US;
    self->open = false;
    self->due = false;
}

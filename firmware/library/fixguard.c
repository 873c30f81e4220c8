#include "fixguard.h"

#include <string.h>

#include "fg_math.h"
#include "fg_model.h"

// A receiver sends each epoch as one burst; this much silence ends it.
#define QUIET_MS 50U
// Long enough that the jitter of delivery is well under an eighth of it.
#define PACE_US (4 * FG_SECOND_US)

bool fg_detector_init(fg_detector_t *self) {
    memset(self, 0, sizeof *self);
    fg_judge_init(&self->judge);
    fg_timeline_init(&self->timeline);
    fg_monitor_init(&self->monitor);
    return fg_model_self_test() != 0;
}

static void drop_oldest_change(fg_detector_t *self) {
    self->change_count--;
    self->oldest_change = (self->oldest_change + 1U) % FG_MAX_CHANGES;
}

/// Within one state, only a reason that has not been given yet is news.
static void note_change(fg_detector_t *self) {
    const fg_verdict_t *verdict = &self->judge.verdict;
    const bool same_state = verdict->state == self->told_state;
    if (same_state && (verdict->reasons & ~self->told_reasons) == 0U) {
        return;
    }
    self->told_reasons = verdict->reasons | (same_state ? self->told_reasons : 0U);
    self->told_state = verdict->state;
    if (self->change_count == FG_MAX_CHANGES) {
        drop_oldest_change(self);
    }
    self->changes[(self->oldest_change + self->change_count++) % FG_MAX_CHANGES] = *verdict;
}

static void lapse_by(fg_detector_t *self, int64_t t_us) {
    const int64_t stale_us = self->judge.evidence_us + FG_STALE_US;
    if (stale_us <= t_us) {
        fg_judge_wait(&self->judge, stale_us);
        note_change(self);
    }
}

static void judge_window(fg_detector_t *self) {
    if (!fg_monitor_due(&self->monitor)) {
        return;
    }
    fg_features_t features = {0};
    fg_evidence_t evidence = {0};
    fg_model_input_t input;
    fg_monitor_close(&self->monitor, (fg_baselines_t)self->judge.verdict.baselines, &features);
    fg_check(&features, &evidence);
    if (fg_model_inputs(features.values, input.x) != 0) {
        fg_evidence_add_score(&evidence, fg_model_score(input.x));
    }
    lapse_by(self, evidence.t_us);
    fg_judge_weigh(&self->judge, &evidence);
    note_change(self);
}

/// The host's clock tells a jump of GNSS time from a gap only while it keeps step with the data.
/// A recording that is played at another speed is judged as a file would be.
static void follow_pace(fg_detector_t *self) {
    const int64_t span_us = self->timeline.now_us - self->paced_us;
    if (span_us >= PACE_US) {
        const int64_t error_us = 8 * (self->host_us - self->paced_host_us - span_us);
        self->live = error_us < span_us && -error_us < span_us;
        self->paced_us = self->timeline.now_us;
        self->paced_host_us = self->host_us;
    }
}

void fg_detector_observe(fg_detector_t *self, fg_report_t *report, const fg_signal_t *signals,
                         uint32_t now_ms) {
    const int64_t before_us = self->timeline.now_us;
    self->host_us += (int64_t)(now_ms - self->now_ms) * 1000;
    self->now_ms = now_ms;
    fg_timeline_place(&self->timeline, report, 1U, self->live ? self->host_us : FG_NO_HOST_TIME);
    while (fg_monitor_observe(&self->monitor, report, 1U, signals) == 0U) {
        judge_window(self);
    }
    judge_window(self);
    if (self->timeline.now_us > before_us) {
        self->advanced_ms = now_ms;
        self->flowing = true;
        follow_pace(self);
    }
}

/// Two receivers differ in clock, gain and antenna, so their ranges and levels must not mix.
static void keep_correlators(fg_report_t *report, fg_signal_t *signals) {
    report->stamp = FG_STAMP_NONE;
    report->present = 0U;
    report->listed_systems = 0U;
    for (size_t i = 0U; i < report->signal_count; i++) {
        signals[i].present &= FG_SIGNAL_CORRELATORS | FG_SIGNAL_TAPS;
    }
}

/// Forgets the clocks and baselines of another receiver. Time goes on from where it was.
static void change_receiver(fg_detector_t *self) {
    const int64_t now_us = self->timeline.now_us;
    fg_timeline_init(&self->timeline);
    self->timeline.now_us = now_us;
    fg_monitor_init(&self->monitor);
}

void fg_detector_take_frame(fg_detector_t *self, const uint8_t *frame, uint32_t now_ms) {
    fg_report_t report = {0};
    if (!fg_ubx_decode(&self->ubx, frame, &report, self->signals, FG_MAX_SIGNALS)) {
        return;
    }
    if (frame[2] == FG_UBX_EPOCH >> 8) {
        if (self->has_receiver) {
            keep_correlators(&report, self->signals);
        }
    } else if (!self->has_receiver) {
        self->has_receiver = true;
        change_receiver(self);
    }
    fg_detector_observe(self, &report, self->signals, now_ms);
}

void fg_detector_read(fg_detector_t *self, fg_line_t *line, const uint8_t *data, size_t size,
                      uint32_t now_ms) {
    fg_frame_t frame;
    for (size_t used = 0U; used < size;) {
        used += fg_line_put(line, data + used, size - used, now_ms);
        while (fg_line_next(line, false, &frame)) {
            if (frame.kind == FG_FRAME_UBX) {
                fg_detector_take_frame(self, frame.bytes, now_ms);
            }
        }
    }
}

void fg_detector_tick(fg_detector_t *self, const fg_line_t *line, uint32_t now_ms) {
    if (self->flowing && now_ms - self->advanced_ms >= FG_STALE_US / 1000) {
        self->flowing = false;
        fg_monitor_end_stream(&self->monitor);
        judge_window(self);
        lapse_by(self, INT64_MAX);
    } else if (line != NULL && fg_line_quiet(line, QUIET_MS, now_ms)) {
        fg_monitor_end_epoch(&self->monitor);
        judge_window(self);
    }
    // Time may move on in messages that give the checks nothing to judge.
    lapse_by(self, self->timeline.now_us);
}

bool fg_detector_next_change(fg_detector_t *self, fg_verdict_t *out) {
    note_change(self); // The caller may have cleared or restored an alarm.
    if (self->change_count == 0U) {
        return false;
    }
    *out = self->changes[self->oldest_change];
    drop_oldest_change(self);
    return true;
}

const char *fg_reason_text(uint32_t reasons) {
    static const struct {
        uint8_t check;
        const char *text;
    } texts[] = {FG_REASON_TEXTS};
    for (size_t i = 0U; i < sizeof texts / sizeof texts[0]; i++) {
        if ((reasons >> texts[i].check & 1U) != 0U) {
            return texts[i].text;
        }
    }
    return "";
}

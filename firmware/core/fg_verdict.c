#include "fg_verdict.h"

#include <string.h>

#include "fg_math.h"

#define BIT(check) (UINT32_C(1) << (check))
#define RECEPTION (BIT(FG_CHECK_RECEIVER_FLAG) - 1U)
#define SPOOFING (~(BIT(FG_CHECK_CN0_SPREAD) - 1U))

// Many receivers list their satellites only every fifth second.
#define CHECK_STALE_US (65 * FG_SECOND_US / 10)
// Channels come up one by one: in its first seconds a receiver is not yet degraded.
#define START_UP_US (55 * FG_SECOND_US / 10)
#define WARM_UP_US (2 * FG_SECOND_US)
// Doubt outlasts its cause, so that the verdict does not flap. Half a window keeps clear of jitter.
#define SUSPECT_US (45 * FG_SECOND_US / 10)
#define DEGRADED_US (25 * FG_SECOND_US / 10)
// In two minutes a vehicle and its satellites have moved too far for held baselines to apply.
#define MAX_HOLD_US (120 * FG_SECOND_US)
// Even under an alarm: an hour-old sky would make the next flight look like a new attack.
#define MAX_ALARM_HOLD_US (600 * FG_SECOND_US)
#define RELEASE_US (300 * FG_SECOND_US)

// A finding of attack weighs three and a pass takes one away: an attack that flickers still adds
// up.
#define ATTACK_WEIGHT 3
#define RUN(findings) (((findings) - 1) * ATTACK_WEIGHT + 1)

FG_STATIC_ASSERT(checks_fit_a_mask, FG_CHECK_COUNT <= 32);

/// The weight at which a check raises the alarm.
static int32_t alarm_weight(int32_t check) {
    switch (check) {
    case FG_CHECK_CN0_SPREAD: // A fading sky passes through flatness, and a cold start begins
                              // there.
        return RUN(5);
    case FG_CHECK_CN0_RISE:
    case FG_CHECK_CONSTELLATION:
    case FG_CHECK_CODE_CARRIER:
    case FG_CHECK_BAND_SPLIT:
    case FG_CHECK_PEAK_SHAPE:
        return RUN(3);
    case FG_CHECK_BAND_POWER: // A step of gain can spoil the one window that it falls in.
    case FG_CHECK_PEAK_POWER:
    case FG_CHECK_RIVAL_SIGNAL:
    case FG_CHECK_MODEL:
        return RUN(2);
    default: // Steps and jumps happen once.
        return RUN(1);
    }
}

void fg_judge_init(fg_judge_t *self) { memset(self, 0, sizeof *self); }

static void expire(fg_judge_t *self, int64_t t_us) {
    const bool stale = t_us - self->evidence_us >= FG_STALE_US;
    for (int32_t check = 0; check < FG_CHECK_COUNT; check++) {
        const bool early = self->doubted_us[check] - self->first_evidence_us < START_UP_US;
        const int64_t reception_us = early ? 0 : DEGRADED_US;
        const int64_t doubt_us = (BIT(check) & RECEPTION) != 0U ? reception_us : SUSPECT_US;
        if (stale || t_us - self->judged_us[check] >= CHECK_STALE_US) {
            self->verdict.active &= ~BIT(check);
            self->doubted &= ~BIT(check);
            self->weights[check] = 0U;
        } else if (t_us - self->doubted_us[check] >= doubt_us &&
                   self->judged_us[check] > self->doubted_us[check]) {
            self->doubted &= ~BIT(check);
        }
    }
    if ((self->verdict.active & SPOOFING) == 0U || self->blind) {
        self->watched_since_us = t_us;
    }
}

static fg_baselines_t rule_on_baselines(fg_judge_t *self, int64_t t_us) {
    // An alarm restored from an earlier run has no baselines to keep.
    const bool alarm = self->alarms != 0U && self->alarmed_us > 0;
    const bool doubt = (self->doubted & (~RECEPTION | BIT(FG_CHECK_FADE))) != 0U;
    // In a blackout there is no new sky to learn, and the old one will judge whatever returns.
    const bool blackout = doubt && (self->doubted & BIT(FG_CHECK_WEAK_SIGNALS)) != 0U;
    if (blackout || !(alarm || doubt)) {
        self->held_since_us = t_us;
        return blackout ? FG_BASELINES_HOLD : FG_BASELINES_LEARN;
    }
    if (t_us - self->held_since_us < (alarm ? MAX_ALARM_HOLD_US : MAX_HOLD_US)) {
        return FG_BASELINES_HOLD;
    }
    self->held_since_us = t_us;
    return FG_BASELINES_RENEW;
}

static void conclude(fg_judge_t *self, int64_t t_us) {
    fg_verdict_t *verdict = &self->verdict;
    const bool starting = t_us - self->first_evidence_us < START_UP_US;
    verdict->t_us = t_us;
    verdict->reasons = self->doubted;
    if ((self->doubted & ~RECEPTION) != 0U) {
        verdict->state = FG_STATE_SUSPECT;
    } else if (self->doubted != 0U) {
        verdict->state = starting ? FG_STATE_UNKNOWN : FG_STATE_DEGRADED;
        verdict->reasons = starting ? 0U : self->doubted;
    } else if ((verdict->active & SPOOFING) != 0U && t_us - self->watched_since_us >= WARM_UP_US) {
        verdict->state = FG_STATE_TRUSTED;
    } else {
        verdict->state = FG_STATE_UNKNOWN;
    }

    if (verdict->state != FG_STATE_TRUSTED || !self->on_ground) {
        self->clean_since_us = t_us;
    } else if (t_us - self->clean_since_us >= RELEASE_US) {
        self->alarms = 0U;
    }
    if (self->alarms != 0U) {
        verdict->state = FG_STATE_SPOOFED;
        verdict->reasons = self->alarms;
    }
}

static int64_t not_before(const fg_judge_t *self, int64_t t_us) {
    return t_us > self->verdict.t_us ? t_us : self->verdict.t_us;
}

void fg_judge_wait(fg_judge_t *self, int64_t t_us) {
    t_us = not_before(self, t_us);
    expire(self, t_us);
    conclude(self, t_us);
}

void fg_judge_weigh(fg_judge_t *self, const fg_evidence_t *evidence) {
    const int64_t t_us = not_before(self, evidence->t_us);
    // The receiver's own flag is wrong too often to raise an alarm, but it can second one.
    const int32_t attack_weight =
        (self->doubted & BIT(FG_CHECK_RECEIVER_FLAG)) != 0U ? ATTACK_WEIGHT + 2 : ATTACK_WEIGHT;
    fg_judge_wait(self, t_us);
    for (int32_t check = 0; check < FG_CHECK_COUNT; check++) {
        const uint8_t finding = evidence->findings[check];
        int32_t weight = self->weights[check];
        if (finding == FG_FINDING_UNAVAILABLE) {
            continue;
        }
        self->first_evidence_us = self->had_evidence ? self->first_evidence_us : t_us;
        self->had_evidence = true;
        self->evidence_us = t_us;
        self->judged_us[check] = t_us;
        self->verdict.active |= BIT(check);
        if (finding != FG_FINDING_PASS) {
            self->doubted |= BIT(check);
            self->doubted_us[check] = t_us;
        }
        if (finding >= FG_FINDING_ATTACK) {
            weight += (finding - FG_FINDING_ATTACK) * ATTACK_WEIGHT;
            weight =
                fg_min(weight + (weight > 0 ? attack_weight : ATTACK_WEIGHT), alarm_weight(check));
            if (weight == alarm_weight(check)) {
                self->alarms |= BIT(check);
                self->alarmed_us = t_us;
            }
        } else if (finding == FG_FINDING_PASS) {
            weight = fg_max(weight - 1, 0);
        }
        self->weights[check] = (uint8_t)weight;
    }
    fg_judge_wait(self, t_us);
    // An order to renew stands until the monitor has had it, whatever other sources bring
    // meanwhile.
    if (self->verdict.baselines != FG_BASELINES_RENEW || evidence->from_monitor) {
        self->verdict.baselines = (uint8_t)rule_on_baselines(self, t_us);
    }
}

void fg_judge_set_on_ground(fg_judge_t *self, bool on_ground) { self->on_ground = on_ground; }

void fg_judge_set_blind(fg_judge_t *self, bool blind) { self->blind = blind; }

void fg_judge_restore(fg_judge_t *self, uint32_t reasons) {
    self->alarms |= reasons;
    conclude(self, self->verdict.t_us);
}

void fg_judge_clear(fg_judge_t *self) {
    self->alarms = 0U;
    memset(self->weights, 0, sizeof self->weights);
    self->watched_since_us = self->verdict.t_us;
    conclude(self, self->verdict.t_us);
}

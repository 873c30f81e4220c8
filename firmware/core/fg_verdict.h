/// The core's second step: evidence in, verdict out. Time comes only from the caller.
#ifndef FG_VERDICT_H
#define FG_VERDICT_H

#include <stdbool.h>

#include "fg_checks.h"

typedef enum {
    FG_STATE_UNKNOWN = 0, ///< No usable evidence yet, or none lately.
    FG_STATE_TRUSTED = 1,
    FG_STATE_DEGRADED = 2,
    FG_STATE_SUSPECT = 3,
    FG_STATE_SPOOFED = 4 ///< Latched.
} fg_state_t;

enum { FG_STALE_US = 3500000 }; ///< Without evidence for this long, nothing is trusted.

typedef struct {
    int64_t t_us;
    uint32_t reasons;  ///< Bit per fg_check_t behind the state.
    uint32_t active;   ///< Bit per fg_check_t that has lately had something to judge.
    uint8_t state;     ///< fg_state_t.
    uint8_t baselines; ///< fg_baselines_t, for the next fg_monitor_close().
} fg_verdict_t;

/// The caller owns it and may read `verdict`; the rest is private.
typedef struct {
    fg_verdict_t verdict;
    bool had_evidence;
    bool on_ground;
    bool blind;
    uint32_t doubted;
    uint32_t alarms;
    int64_t first_evidence_us;
    int64_t evidence_us; ///< The latest; may be read too.
    int64_t alarmed_us;  ///< When a check last found an attack that had lasted; may be read too.
    int64_t watched_since_us;
    int64_t held_since_us;
    int64_t clean_since_us;
    uint8_t weights[FG_CHECK_COUNT];    ///< How long each has been finding an attack.
    int64_t judged_us[FG_CHECK_COUNT];  ///< When each check last had a finding.
    int64_t doubted_us[FG_CHECK_COUNT]; ///< When that last was not a pass.
} fg_judge_t;

void fg_judge_init(fg_judge_t *self);

/// Weighs new evidence. Findings that are unavailable leave their checks as they were, so several
/// sources may each bring their own. Evidence older than the verdict counts as of the verdict's
/// time.
void fg_judge_weigh(fg_judge_t *self, const fg_evidence_t *evidence);

/// Lets time pass without evidence, which makes trust lapse.
void fg_judge_wait(fg_judge_t *self, int64_t t_us);

/// Only on the ground does an alarm end by itself, after five minutes of clean evidence.
void fg_judge_set_on_ground(fg_judge_t *self, bool on_ground);

/// Says that an input has stopped. Nothing is trusted without it, though the rest still alarm.
void fg_judge_set_blind(fg_judge_t *self, bool blind);

/// Latches the alarm of an earlier run, from its verdict's `reasons`.
void fg_judge_restore(fg_judge_t *self, uint32_t reasons);

/// The operator's word. Trust must then be earned again, and a continuing attack alarms again.
void fg_judge_clear(fg_judge_t *self);

#endif

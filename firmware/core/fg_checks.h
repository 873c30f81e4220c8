/// The rules: one window's features in, each check's finding out. They keep no state.
#ifndef FG_CHECKS_H
#define FG_CHECKS_H

#include "fg_features.h"

/// Bit numbers in the masks of fg_evidence_t and fg_verdict_t. An id never changes its meaning.
typedef enum {
    // Checks of reception. Their doubt makes the verdict `degraded`.
    FG_CHECK_NO_FIX = 0,
    FG_CHECK_WEAK_SIGNALS = 1,
    FG_CHECK_FADE = 2,
    FG_CHECK_JAMMING = 3,
    // Hints. They raise suspicion, but their silence is no ground for trust.
    FG_CHECK_RECEIVER_FLAG = 4,
    FG_CHECK_TIME_STEP = 5,
    // Checks for spoofing.
    FG_CHECK_CN0_SPREAD = 6,
    FG_CHECK_CN0_RISE = 7,
    FG_CHECK_CONSTELLATION = 8,
    FG_CHECK_BAND_POWER = 9,
    FG_CHECK_CODE_CARRIER = 10,
    FG_CHECK_BAND_SPLIT = 11,
    FG_CHECK_CLOCK_STEP = 12,
    FG_CHECK_POSITION_VELOCITY = 13,
    FG_CHECK_PEAK_POWER = 14,
    FG_CHECK_PEAK_SHAPE = 15,
    FG_CHECK_MODEL = 16,
    FG_CHECK_COUNT = 17
} fg_check_t;

typedef enum {
    FG_FINDING_UNAVAILABLE = 0, ///< Missing evidence, which is never a pass.
    FG_FINDING_PASS = 1,
    FG_FINDING_DOUBT = 2, ///< Odd, but harmless causes exist.
    FG_FINDING_ATTACK = 3 ///< Raises the alarm if it lasts.
} fg_finding_t;

typedef struct {
    int64_t t_us;
    uint8_t findings[FG_CHECK_COUNT]; ///< fg_finding_t.
} fg_evidence_t;

/// Writes every finding; the model's is unavailable until fg_evidence_add_score().
void fg_check(const fg_features_t *features, fg_evidence_t *out);

/// Adds a model's score for the same window, from wherever it was computed. Positive is an attack.
void fg_evidence_add_score(fg_evidence_t *self, int32_t score);

#endif

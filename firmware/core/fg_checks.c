#include "fg_checks.h"

#include <stdbool.h>
#include <string.h>

#include "fg_math.h"
#include "fg_observation.h"

// FG_ABSENT is below every limit, so "at least" is false for a missing feature.
#define FEATURE(name) ((int32_t)features[FG_FEATURE_##name])
#define KNOWN(name) (FEATURE(name) != FG_ABSENT)
#define PERCENT(percent) ((percent) * 256 / 100)

static uint8_t finding(bool available, bool doubt, bool attack) {
    if (attack || doubt) {
        return attack ? FG_FINDING_ATTACK : FG_FINDING_DOUBT;
    }
    return available ? FG_FINDING_PASS : FG_FINDING_UNAVAILABLE;
}

static bool weak(const int16_t *features) {
    // Below about 24 dB-Hz a receiver loses the carrier and cannot read the navigation message.
    return KNOWN(CN0_FOURTH_DB) && FEATURE(CN0_FOURTH_DB) < FG_DB(24);
}

static bool cn0_faded(const int16_t *features) {
    // Banking costs the median satellite up to 5 dB.
    return KNOWN(CN0_CHANGE_DB) && FEATURE(CN0_CHANGE_DB) <= FG_DB(-6);
}

static bool faded(const int16_t *features) {
    // With correlators the noise floor is in view, so a smaller fade counts when it explains it.
    const int32_t prompt_limit_db = FEATURE(FLOOR_RISE_DB) >= FG_DB(3) ? FG_DB(-3) : FG_DB(-5);
    return cn0_faded(features) ||
           (KNOWN(PROMPT_CHANGE_DB) && FEATURE(PROMPT_CHANGE_DB) <= prompt_limit_db);
}

/// An obstruction takes signal away, but only a transmitter adds power: 3 dB doubles it.
static uint8_t jamming(const int16_t *features) {
    const bool power = FEATURE(POWER_RISE_DB) >= FG_DB(3) || FEATURE(FLOOR_RISE_DB) >= FG_DB(3) ||
                       FEATURE(AGC_FALL_SHARE) >= PERCENT(25) ||
                       FEATURE(NOISE_RISE_SHARE) >= PERCENT(50) ||
                       FEATURE(RECEIVER_JAMMING) == FG_FLAG_CRITICAL;
    const bool harm = weak(features) || faded(features) || FEATURE(HAS_FIX) == 0;
    return finding(KNOWN(POWER_RISE_DB) || KNOWN(FLOOR_RISE_DB) || KNOWN(AGC_FALL_SHARE) ||
                       KNOWN(RECEIVER_JAMMING),
                   power && harm, false);
}

/// An antenna loses 6 to 10 dB from zenith to horizon, which spreads a real sky by 3 dB or more.
static uint8_t cn0_spread(const int16_t *features) {
    const int32_t peers = FEATURE(PEER_COUNT);
    if (peers < 6) {
        return FG_FINDING_UNAVAILABLE;
    }
    // The fewer the satellites, the more easily they are alike by chance. Less so when even the
    // low ones are as strong as a zenith satellite, or another system's are all drowned.
    // It is the low satellites that make a sky uneven, and the gain is nearly flat above 30
    // degrees.
    int32_t limit_db = FG_DB10(8) + (peers - 6) * FG_DB10(1) -
                       fg_max(FEATURE(PEER_LOWEST_DEG) - 10, 0) * FG_DB10(1) / 2;
    if (FEATURE(UNHEARD_COUNT) >= 3) {
        limit_db = FG_DB10(15);
    } else if (FEATURE(PEER_LEVEL_DB) >= FG_DB(47)) {
        limit_db += FG_DB10(4);
    }
    if (FEATURE(PEER_TRACKED_SHARE) >= PERCENT(50)) {
        limit_db = fg_min(FG_DB10(peers - 4), FG_DB10(5)); // Its few channels take the strongest.
    }
    // Weak signals bunch at the tracking threshold, and high ones on the antenna's flat top.
    const bool explained = FEATURE(PEER_LEVEL_DB) < FG_DB(35) || FEATURE(PEER_LOWEST_DEG) >= 30 ||
                           FEATURE(PEER_FAMILIAR_SHARE) >= PERCENT(75);
    // A software receiver takes vibration for noise, which puts one ceiling on all its estimates.
    const int32_t rise_db =
        KNOWN(CN0_TOP_RISE_DB) ? FEATURE(CN0_TOP_RISE_DB) : FEATURE(CN0_CHANGE_DB);
    const bool capped =
        KNOWN(RISEN_SHARE) && FEATURE(RISEN_SHARE) < PERCENT(25) && rise_db <= FG_DB(-1);
    // To flatten a sky that has passed so far, a spoofer must move its best signals or its median.
    // One that is weaker than an open sky's best signals cannot have taken their place, so a sky
    // of that level which is only just flat has had them ripple down.
    const bool rippled =
        FEATURE(PEER_LEVEL_DB) < FG_DB(44) && FEATURE(PEER_SPREAD_DB) >= FG_DB10(8);
    const int32_t moved_db = rippled ? FEATURE(CN0_TOP_RISE_DB) : fg_abs(FEATURE(CN0_TOP_RISE_DB));
    const bool unchanged = fg_max(moved_db, fg_abs(FEATURE(CN0_CHANGE_DB))) < FG_DB(1);
    const bool flat = FEATURE(PEER_SPREAD_DB) < fg_min(limit_db, FG_DB10(15));
    return finding(true, false, flat && !explained && !capped && !unchanged);
}

/// Leaving an obstruction restores the best satellites to the open-sky level, and no further.
static uint8_t cn0_rise(const int16_t *features) {
    // This needs no past: no antenna hears three satellites so well, and another system not at all.
    if (FEATURE(CN0_TOP_DB) >= FG_DB(56) && FEATURE(UNHEARD_COUNT) >= 3) {
        return FG_FINDING_ATTACK;
    }
    if (!KNOWN(CN0_TOP_RISE_DB)) {
        return FG_FINDING_UNAVAILABLE;
    }
    // Among trees and buildings the level seen so far is below the true open sky's.
    const int32_t rise_db = FEATURE(CN0_TOP_RISE_DB) - 2 * FEATURE(CN0_TOP_JITTER_DB);
    // A signal of -154 dBW, through a 4 dBi antenna into a quiet amplifier, makes 54 dB-Hz.
    const bool too_strong = FEATURE(CN0_TOP_DB) >= (rise_db >= FG_DB(7) ? FG_DB(52) : FG_DB(54));
    // Newly acquired satellites can lift the top too, but not the others' median.
    const bool together =
        KNOWN(CN0_CHANGE_DB) ? FEATURE(CN0_CHANGE_DB) >= FG_DB10(15) : rise_db >= FG_DB(6);
    return finding(true, together && rise_db >= FG_DB(6),
                   together && too_strong && rise_db >= FG_DB(2));
}

/// An obstruction dims every system, and a jammer on L1 dims GPS first. A spoofer that cannot
/// forge the other systems drowns them, and GPS stays or grows.
static uint8_t constellation(const int16_t *features) {
    const bool drowned = FEATURE(SYSTEM_LOSS_DB) >= FG_DB(15);
    // With no past it is only a doubt: an antenna made for GPS alone costs GLONASS up to 20 dB.
    // After a fade, one system may simply be back before another.
    const bool uneven = FEATURE(SYSTEM_GAP_DB) >= FG_DB(25) && !weak(features) && !faded(features);
    return finding(KNOWN(SYSTEM_GAP_DB) || (KNOWN(SYSTEM_LOSS_DB) && KNOWN(GPS_RISE_DB)),
                   uneven || (drowned && FEATURE(GPS_RISE_DB) >= FG_DB(-1)),
                   drowned && FEATURE(GPS_RISE_DB) >= FG_DB(3));
}

/// Real signals lie under the noise and add no power. Power that is noise costs C/N0; power that
/// adds C/N0 carries the satellites' codes.
static uint8_t band_power(const int16_t *features) {
    const int32_t change_db = FEATURE(CN0_CHANGE_DB);
    const int32_t top_db = FEATURE(CN0_TOP_RISE_DB);
    // The signals are a quarter of the band's power at most, so to add 1 dB they must double. A
    // step of gain and the end of a fade look like that too, unless they are seconds apart.
    const bool measured = FEATURE(POWER_RISE_DB) >= FG_DB(1) &&
                          FEATURE(POWER_STEP_DB) >= FG_DB10(2) && change_db >= FG_DB10(15) &&
                          top_db >= FG_DB(2);
    // AGC counts are coarse, and follow out-of-band signals. A u-blox's fall by 3% a decibel.
    const bool by_agc =
        FEATURE(AGC_FALL_SHARE) >= PERCENT(3) && change_db >= FG_DB(3) && top_db >= FG_DB(3);
    const bool unexplained = change_db >= FG_DB(-1) && (FEATURE(POWER_RISE_DB) >= FG_DB(3) ||
                                                        FEATURE(AGC_FALL_SHARE) >= PERCENT(40));
    return finding(KNOWN(CN0_CHANGE_DB) && (KNOWN(POWER_RISE_DB) || KNOWN(AGC_FALL_SHARE)),
                   unexplained, measured || by_agc);
}

/// Code and carrier travel the same path. The ionosphere parts them by centimetres a second, and
/// multipath by metres, but differently for each satellite. The limit is 0.35 m/s for eight
/// seconds.
static uint8_t code_carrier(const int16_t *features) {
    const int32_t common =
        FEATURE(CODE_CARRIER_COMMON_CM) * 256 / fg_max(280, 5 * FEATURE(CODE_CARRIER_ERROR_CM));
    // A push of position moves each satellite its own way, as reflections from all sides would,
    // but those fit no one direction. About half of a push shows in the RMS.
    const int32_t push =
        FEATURE(CODE_CARRIER_PUSH_CM) * 256 / fg_max(140, 3 * FEATURE(CODE_CARRIER_MISFIT_CM));
    // Reflections that move the code bend the peak in proportion; noise alone gives half of this.
    const int32_t size =
        fg_max(common, push) * PERCENT(30) / fg_max(FEATURE(BEND_SHARE), PERCENT(30));
    const bool scattered = FEATURE(CODE_CARRIER_SCATTER_CM) >= 1500 && !faded(features);
    if (size >= PERCENT(200)) {
        // One range a second can be a glitch, but not the mean of the fifty that come with taps.
        return KNOWN(BEND_SHARE) ? FG_FINDING_CERTAIN : FG_FINDING_GROSS;
    }
    return finding(KNOWN(CODE_CARRIER_COMMON_CM), scattered, size >= PERCENT(100));
}

/// Whether most ranges are seen to stay with their carriers.
static bool calm(const int16_t *features) {
    return KNOWN(CODE_CARRIER_SCATTER_CM) && FEATURE(CODE_CARRIER_SCATTER_CM) < 500;
}

/// No oscillator jumps by half a microsecond, and no vehicle moves four ranges at a stroke.
static uint8_t clock_step(const int16_t *features) {
    // A fix that reflections already throw about can take its clock with it, while the ranges stay.
    const bool thrown =
        FEATURE(FIX_STEADY_S) == 0 && FEATURE(RANGE_STEP_COUNT) == 0 && calm(features);
    return finding(KNOWN(RANGE_STEP_COUNT) || KNOWN(CLOCK_STEP_M), false,
                   FEATURE(RANGE_STEP_COUNT) >= 4 ||
                       (FEATURE(CLOCK_STEP_M) >= 150 && !cn0_faded(features) && !thrown));
}

/// A poor fix jumps by hundreds of metres by itself. One that has been steady, and still has strong
/// signals to spare, moves by a few metres when a satellite comes or goes.
static uint8_t position_velocity(const int16_t *features) {
    const int32_t jump_m = FEATURE(POSITION_JUMP_M);
    // The prompt is no guide here: it sinks while the code loop slews to another peak.
    const bool steady = FEATURE(FIX_STEADY_S) >= 10 && !cn0_faded(features);
    // One strong reflection can move one range by 75 m, and the fix with it, while the rest stay.
    const bool jumped = steady && jump_m >= (calm(features) ? 80 : 50);
    // Reflections put no good fix a kilometre off, so then it need not stay there for long.
    const int32_t astray_m = FEATURE(POSITION_ASTRAY_M);
    const bool leapt = FEATURE(POSITION_LEAP_M) >= 200 ||
                       (astray_m >= 1000 && FEATURE(FIX_STEADY_S) > 0 && jump_m <= 5);
    return finding(KNOWN(POSITION_JUMP_M),
                   jump_m >= 1000 || astray_m >= 200 || FEATURE(POSITION_DRIFT_M) >= 50,
                   jumped || leapt);
}

/// Coming out from under cover lifts the peaks too, but sinks none, and leaves their mean no higher
/// than the best antenna would. That is likely if the sky has not been open and steady. Taps show
/// it anyway: a second signal meets each channel at its own phase, and spreads them by over 3 dB.
static bool emerging(const int16_t *features) {
    const bool even = KNOWN(BEND_SHARE) && FEATURE(LEVEL_MISFIT_DB) < FG_DB10(26);
    const bool covered = !KNOWN(CN0_TOP_RISE_DB) || FEATURE(CN0_TOP_JITTER_DB) >= FG_DB(1);
    return (even || covered) && FEATURE(PROMPT_FALL_DB) < FG_DB10(3) &&
           FEATURE(PROMPT_LEVEL_DB) < FG_DB(50);
}

/// Cover that ends while a shadow begins lifts some peaks and sinks others. With taps and the
/// satellites' directions, a model can tell that from a takeover. So the rule waits for what no
/// cover gives: a beat, a mean above any antenna's, or 2 dB more than a sky that was open.
static bool beyond_cover(const int16_t *features) {
    const bool over_sky = FEATURE(PROMPT_EXCESS_DB) >= FG_DB(2) || !KNOWN(LEVEL_MISFIT_DB);
    return !KNOWN(BEND_SHARE) || FEATURE(RIVAL_SHARE) >= PERCENT(15) ||
           FEATURE(PROMPT_LEVEL_DB) >= FG_DB(52) || (KNOWN(CN0_TOP_RISE_DB) && over_sky);
}

/// Turning the antenna lifts low satellites, but none above the best that the sky has given. A
/// reflection lifts one or two. A second signal of equal power lifts more than half, by up to 6 dB.
static uint8_t peak_power(const int16_t *features) {
    // Taps come free of gain, so with them one window is no accident.
    const bool gross = KNOWN(BEND_SHARE) && FEATURE(RISEN_SHARE) >= PERCENT(80) &&
                       FEATURE(PROMPT_EXCESS_DB) >= FG_DB(2);
    // A steep bank can lift one side of the sky, but in step with each satellite's direction.
    const bool tilted =
        FEATURE(LEVEL_TILT_DB) > 2 * FEATURE(LEVEL_MISFIT_DB) && KNOWN(LEVEL_TILT_DB);
    const bool risen =
        gross ||
        (!tilted && FEATURE(PROMPT_TOP_RISE_DB) >= 0 && FEATURE(RISEN_SHARE) >= PERCENT(40) &&
         FEATURE(PROMPT_RISE_DB) >= FG_DB(2) && FEATURE(PROMPT_EXCESS_DB) >= FG_DB(1));
    // Among trees and buildings the best level so far is below the true open sky's.
    const bool sure = !emerging(features) && beyond_cover(features) &&
                      FEATURE(PROMPT_TOP_RISE_DB) >= 2 * FEATURE(CN0_TOP_JITTER_DB);
    return gross && sure ? FG_FINDING_GROSS
                         : finding(KNOWN(PROMPT_TOP_RISE_DB), risen, risen && sure);
}

/// Each wall's reflection has its own geometry, so few channels are bent at once. The ground's, and
/// loops that are pulling in after an outage, bend them all, but lift none as a second signal does.
static uint8_t peak_shape(const int16_t *features) {
    const bool bent = FEATURE(MISSHAPEN_SHARE) >= PERCENT(60);
    return finding(KNOWN(MISSHAPEN_SHARE), bent, bent && FEATURE(RISEN_SHARE) >= PERCENT(25));
}

/// Walls can rival a few satellites, but the antenna rejects the ground, which reflects them all.
static uint8_t rival_signal(const int16_t *features) {
    if (FEATURE(RIVALLED_SHARE) >= PERCENT(60) &&
        FEATURE(RIVAL_FOURTH_SHARE) > FG_REFLECTION_SHARE) {
        return FG_FINDING_GROSS;
    }
    // A turn of the antenna may have lifted a few satellites and their reflections by a decibel.
    return finding(KNOWN(RIVAL_FOURTH_SHARE), false, FEATURE(RIVAL_FOURTH_SHARE) >= PERCENT(80));
}

/// To stand clear of the direct peak, a reflection must have come 450 m further. A hillside may do
/// that to one or two satellites.
static uint8_t second_peak(const int16_t *features) {
    return finding(KNOWN(SECOND_PEAK_COUNT), FEATURE(SECOND_PEAK_COUNT) >= 2,
                   FEATURE(SECOND_PEAK_COUNT) >= 3);
}

void fg_check(const fg_features_t *window, fg_evidence_t *out) {
    const int16_t *features = window->values;
    uint8_t *findings = out->findings;
    memset(out, 0, sizeof *out);
    out->t_us = window->t_us;
    out->from_monitor = 1U;
    findings[FG_CHECK_NO_FIX] = finding(KNOWN(HAS_FIX), FEATURE(HAS_FIX) == 0, false);
    findings[FG_CHECK_WEAK_SIGNALS] = finding(KNOWN(CN0_FOURTH_DB), weak(features), false);
    findings[FG_CHECK_FADE] =
        finding(KNOWN(CN0_CHANGE_DB) || KNOWN(PROMPT_CHANGE_DB), faded(features), false);
    findings[FG_CHECK_JAMMING] = jamming(features);
    findings[FG_CHECK_RECEIVER_FLAG] =
        finding(KNOWN(RECEIVER_SPOOFING), FEATURE(RECEIVER_SPOOFING) >= FG_FLAG_WARNING, false);
    findings[FG_CHECK_TIME_STEP] = finding(KNOWN(HAS_FIX), KNOWN(TIME_STEP_S), false);
    findings[FG_CHECK_CN0_SPREAD] = cn0_spread(features);
    findings[FG_CHECK_CN0_RISE] = cn0_rise(features);
    findings[FG_CHECK_CONSTELLATION] = constellation(features);
    findings[FG_CHECK_BAND_POWER] = band_power(features);
    findings[FG_CHECK_CODE_CARRIER] = code_carrier(features);
    // One satellite may be heard through a reflection on one band; two at once are not.
    findings[FG_CHECK_BAND_SPLIT] =
        finding(KNOWN(BAND_SPLIT_COUNT), false, FEATURE(BAND_SPLIT_COUNT) >= 2);
    findings[FG_CHECK_CLOCK_STEP] = clock_step(features);
    findings[FG_CHECK_POSITION_VELOCITY] = position_velocity(features);
    findings[FG_CHECK_PEAK_POWER] = peak_power(features);
    findings[FG_CHECK_PEAK_SHAPE] = peak_shape(features);
    findings[FG_CHECK_RIVAL_SIGNAL] = rival_signal(features);
    findings[FG_CHECK_SECOND_PEAK] = second_peak(features);
}

void fg_evidence_add_score(fg_evidence_t *self, int32_t score) {
    self->findings[FG_CHECK_MODEL] =
        score == FG_GROSS_SCORE ? FG_FINDING_GROSS : finding(true, false, score > 0);
}

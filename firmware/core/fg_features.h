/// What one second of observations boils down to: the input of the checks and of every model.
#ifndef FG_FEATURES_H
#define FG_FEATURES_H

#include <stdint.h>

/// Stored models name features by these ids, so an id never changes its meaning; new ones go last.
///
/// DB is decibels or dB-Hz, and SHARE a fraction, both with 256 as one. A change, rise or fall is
/// against the signal's own past unless its comment says otherwise. The open-sky level is the
/// highest that the three strongest signals have held.
typedef enum {
    // C/N0 of the primary band.
    FG_FEATURE_CN0_TOP_DB = 0,        ///< Mean of the three strongest.
    FG_FEATURE_CN0_FOURTH_DB = 1,     ///< The fourth strongest: a fix needs four.
    FG_FEATURE_CN0_CHANGE_DB = 2,     ///< Median change; a lost signal counts as -20 dB.
    FG_FEATURE_CN0_TOP_RISE_DB = 3,   ///< The three strongest, over the open-sky level.
    FG_FEATURE_CN0_TOP_JITTER_DB = 4, ///< How far CN0_TOP usually strays within seconds.
    // The peers are the signals of the strongest systems.
    FG_FEATURE_PEER_COUNT = 5,
    FG_FEATURE_PEER_LEVEL_DB = 6,
    FG_FEATURE_PEER_SPREAD_DB = 7, ///< Standard deviation within systems.
    FG_FEATURE_PEER_LOWEST_DEG = 8,
    FG_FEATURE_PEER_FAMILIAR_SHARE = 9, ///< At the level that they have held for a minute.
    FG_FEATURE_PEER_TRACKED_SHARE = 10, ///< Tracked by a software receiver.
    FG_FEATURE_UNHEARD_COUNT = 11,      ///< High, untracked satellites of systems that are drowned.
    FG_FEATURE_SYSTEM_LOSS_DB = 12,     ///< The worst fall of a system other than GPS.
    FG_FEATURE_GPS_RISE_DB = 13,        ///< GPS over its own open-sky level.

    // Ranges. Code minus carrier is the part gained in the last eight seconds or so.
    FG_FEATURE_CODE_CARRIER_COMMON_CM = 14,  ///< Size of the median over the strong signals.
    FG_FEATURE_CODE_CARRIER_SCATTER_CM = 15, ///< Median distance from that median.
    FG_FEATURE_CODE_CARRIER_ERROR_CM = 16,   ///< Standard error of that median.
    FG_FEATURE_BAND_SPLIT_COUNT = 17,        ///< Satellites whose bands are 100 m apart.
    FG_FEATURE_RANGE_STEP_COUNT = 18,        ///< Satellites whose range has left their Doppler.

    // The solution.
    FG_FEATURE_HAS_FIX = 19,
    FG_FEATURE_FIX_STEADY_S = 20,     ///< How long the fix had been good before this second.
    FG_FEATURE_POSITION_JUMP_M = 21,  ///< This second's movement that velocity does not explain.
    FG_FEATURE_POSITION_DRIFT_M = 22, ///< The same, summed over eight seconds or so.
    FG_FEATURE_POSITION_LEAP_M = 23,  ///< After lost or poor fixes, beyond what it could travel.
    FG_FEATURE_CLOCK_STEP_M = 24,
    FG_FEATURE_TIME_STEP_S = 25,

    // The front end.
    FG_FEATURE_POWER_RISE_DB = 26,
    FG_FEATURE_AGC_FALL_SHARE = 27,
    FG_FEATURE_NOISE_RISE_SHARE = 28,
    FG_FEATURE_RECEIVER_JAMMING = 29,  ///< fg_flag_t.
    FG_FEATURE_RECEIVER_SPOOFING = 30, ///< fg_flag_t.

    // Correlators: means over the channels. The level is |P| over the noise floor, free of gain.
    FG_FEATURE_EARLY_SHARE = 31, ///< |E| / |P|.
    FG_FEATURE_LATE_SHARE = 32,  ///< |L| / |P|.
    FG_FEATURE_PROMPT_LEVEL_DB = 33,
    FG_FEATURE_PROMPT_CHANGE_DB = 34,   ///< The median.
    FG_FEATURE_PROMPT_TOP_RISE_DB = 35, ///< The three strongest, over the open-sky level.
    FG_FEATURE_FLOOR_RISE_DB = 36,      ///< The noise floor; front-end gain moves it too.
    FG_FEATURE_SPREAD_RISE_DB = 37,     ///< Standard deviation of |P| over the noise.
    FG_FEATURE_RATIO_CHANGE_SHARE = 38, ///< Of (|E| + |L|) / 2|P|, as a share of its tolerance.
    FG_FEATURE_DELTA_CHANGE_SHARE = 39, ///< Of (|E| - |L|) / 2|P|, likewise.
    // Correlators: shares of the channels.
    FG_FEATURE_RISEN_SHARE = 40,
    FG_FEATURE_FADED_SHARE = 41,
    FG_FEATURE_MISSHAPEN_SHARE = 42,
    FG_FEATURE_BEATING_SHARE = 43,
    FG_FEATURE_DISTURBED_SHARE = 44, ///< Any of the four above.
    // Correlators: means of the channels' changes of level, each capped.
    FG_FEATURE_PROMPT_RISE_DB = 45,
    FG_FEATURE_PROMPT_FALL_DB = 46,
    FG_FEATURE_PROMPT_EXCESS_DB = 47, ///< The part of a rise that is above the open-sky level.

    /// From the best GPS signal down to the best of the weakest system that has four.
    FG_FEATURE_SYSTEM_GAP_DB = 48,

    // Complex taps. A rival is a second signal under the same peak, at another Doppler.
    FG_FEATURE_BEND_SHARE = 49,         ///< Mean change of shape, as a share of its tolerance.
    FG_FEATURE_BENT_SHARE = 50,         ///< Of the channels: beyond that tolerance.
    FG_FEATURE_RIVAL_SHARE = 51,        ///< Mean of its amplitude over the usual signal's, up to 1.
    FG_FEATURE_RIVAL_FOURTH_SHARE = 52, ///< That of the channel where it is fourth highest.
    FG_FEATURE_RIVALLED_SHARE = 53, ///< Of the channels: with a rival too strong for a reflection.
    FG_FEATURE_SECOND_PEAK_COUNT = 54, ///< Satellites whose latest search found two peaks.
    // The RMS over the channels of code minus carrier, apart from what they have in common.
    FG_FEATURE_CODE_CARRIER_PUSH_CM = 55,   ///< What one horizontal move explains.
    FG_FEATURE_CODE_CARRIER_MISFIT_CM = 56, ///< The rest, for each degree of freedom.

    FG_FEATURE_POWER_STEP_DB = 57, ///< Band power over that of the last three seconds or so.

    // Complex taps: each channel's change of level.
    FG_FEATURE_LEVEL_THIRD_RISE_DB = 58,
    FG_FEATURE_LEVEL_TILT_DB = 59,   ///< The RMS of what a tilt of the antenna explains.
    FG_FEATURE_LEVEL_MISFIT_DB = 60, ///< The rest, for each degree of freedom.

    /// POSITION_LEAP_M of any 3D fix, before it has settled too.
    FG_FEATURE_POSITION_ASTRAY_M = 61,

    FG_FEATURE_COUNT = 62
} fg_feature_t;

enum {
    FG_ABSENT = -32768,
    /// A wall or water returns under two fifths of the power, and in the wrong polarisation.
    FG_REFLECTION_SHARE = 160
};

typedef struct {
    int64_t t_us;                     ///< The window's last observation.
    int16_t values[FG_FEATURE_COUNT]; ///< FG_ABSENT where the observations cannot tell.
} fg_features_t;

/// What the verdict allows the monitor to do with its baselines.
typedef enum {
    FG_BASELINES_LEARN = 0,
    FG_BASELINES_HOLD = 1,
    FG_BASELINES_RENEW = 2 ///< Held so long that the sky has moved on.
} fg_baselines_t;

#endif

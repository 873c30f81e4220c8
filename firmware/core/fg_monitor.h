/// The core's first step: observations in, one vector of features out for each second.
///
/// The caller owns the state; the monitor keeps no pointer to anything it is given. Fields other
/// than `dropped` are private. Small ones come first in each struct, where Thumb code reaches them
/// with its short instructions.
#ifndef FG_MONITOR_H
#define FG_MONITOR_H

#include <stdbool.h>
#include <stddef.h>

#include "fg_features.h"
#include "fg_observation.h"

enum {
    /// With this many held, a new signal takes the place of one that has fallen silent. Failing
    /// that, a primary signal takes the place of another band's. Any other is dropped and counted.
    FG_MAX_SIGNALS = 96,
    FG_MAX_SAMPLES = 127,     ///< Of one signal in one window; later ones are left out.
    FG_MAX_TAP_CHANNELS = 16, ///< Further signals with taps are judged by their magnitudes alone.
    FG_TRACK_BUCKETS = 128
};

typedef struct {
    uint16_t sum_dbhz_q2;
    int16_t dbhz_q8; ///< Mean of the latest window that had any.
    int16_t base_dbhz_q8;
    uint8_t count;
    uint8_t age;    ///< Windows learnt.
    uint8_t silent; ///< Windows since the last C/N0.
    bool lost;      ///< Missing from a complete list, as opposed to merely not reported.
} fg_track_cn0_t;

typedef struct {
    int16_t drift_cm;
    uint8_t count;
    uint8_t age;
    uint8_t present; ///< FG_SIGNAL_* bits of the latest range.
    uint8_t stepped; ///< Windows for which a step is still remembered.
    bool strong;
    bool compared; ///< With its Doppler, in this window.
    uint32_t t_us; ///< Of the latest range. This and the next two wrap.
    uint32_t range_mm;
    uint32_t code_carrier_mm;
    int32_t rate_mm_s;
    int32_t gained_mm; ///< Code minus carrier, against the previous window's mean.
    int32_t gained_sum_mm;
} fg_track_range_t;

typedef struct {
    int16_t level_db_q8; ///< This and the next four are baselines.
    int16_t ratio_q12;
    int16_t delta_q12;
    int16_t noise_q12;
    int16_t spread_db_q8;
    uint8_t count;
    uint8_t age;
    uint8_t integration_ms; ///< Zero until the first sample.
    uint32_t prompt_sum;
    uint32_t early_sum;
    uint32_t late_sum;
    uint32_t noise_sum; ///< Of the changes in |E| - |L| from one sample to the next.
    uint32_t swing_sum; ///< Of the squared distances of |P| from `first_prompt`, as shares of it.
    uint32_t first_prompt;
    int32_t last_difference;
} fg_track_peak_t;

typedef struct {
    fg_track_cn0_t cn0;
    uint8_t system;
    uint8_t band;
    uint8_t satellite;
    uint8_t next; ///< In the same bucket, counted from one.
    uint8_t idle; ///< Windows since the last observation of any kind.
    int8_t elevation_deg;
    bool software;
    uint8_t tap_channel; ///< Counted from one.
    fg_track_range_t range;
    fg_track_peak_t peak;
} fg_track_t;

typedef struct {
    uint8_t track; ///< Counted from one; zero while it is free.
    uint8_t count;
    uint8_t age;
    uint8_t search; ///< fg_search_t, the latest.
    uint8_t search_age;
    uint8_t swings; ///< Of |P| across its baseline and back. Odd while it is above.
    uint8_t azimuth_q8;
    int32_t shape_sums_q12[FG_SHAPE_COUNT];
    int32_t beat_sum; ///< Of twist times the step of |P|.
    uint32_t beat_squares;
    uint16_t last_prompt;
    uint16_t lowest_prompt;
    uint16_t highest_prompt;
    uint16_t base_prompt;
    int16_t last_twist_q12;
    int16_t shape_q12[FG_SHAPE_COUNT]; ///< The baseline.
} fg_tap_channel_t;

/// The highest level that the strongest signals have held.
typedef struct {
    int16_t smooth_db_q8;
    int16_t db_q8;
    int16_t jitter_db_q8;
    uint8_t open_age; ///< Windows for which it has been that of an open sky.
} fg_ceiling_t;

typedef struct {
    uint8_t untracked[FG_SYSTEM_COUNT]; ///< High satellites without a C/N0, in the latest list.
    uint8_t untracked_so_far[FG_SYSTEM_COUNT];
    uint8_t listed_systems;
    fg_ceiling_t all;
    fg_ceiling_t systems[FG_SYSTEM_COUNT];
} fg_sky_t;

typedef struct {
    int32_t slope_mm_s; ///< A software receiver's own code-carrier drift.
    int32_t step_mm;    ///< The latest step of any range.
    int16_t error_cm;
    int16_t recent_error_cm;
    uint8_t slope_age;
    uint8_t error_age;
    int16_t band_bias_m[FG_SYSTEM_COUNT][FG_BAND_COUNT];
} fg_ranges_t;

typedef struct {
    fg_ceiling_t ceiling;
    int16_t floor_db_q8;
    int16_t floor_base_db_q8;
    uint8_t floor_age;
    bool has_floor; ///< Samples have come fast enough to measure it.
    bool outshone;  ///< In the last window, the peaks stood far above their baselines and the sky.
} fg_peaks_t;

typedef struct {
    int64_t t_us;
    int32_t position[3];
    int32_t velocity_mm_s[3];
    uint16_t present; ///< FG_REPORT_* bits.
} fg_motion_t;

typedef struct {
    int64_t t_us;
    int32_t bias_ns;
    int32_t drift_ns_s;
    bool known;
    bool accurate;
} fg_clock_t;

typedef struct {
    int16_t time_step_s;
    uint16_t present; ///< FG_REPORT_* bits seen in this window.
    uint8_t fix_type;
    uint8_t satellites;
    uint8_t steady;
    bool had_fix; ///< At any time in this window.
    bool weak;
    bool blind; ///< The fix has been lost since the anchor.
    fg_motion_t latest;
    fg_motion_t previous;
    fg_motion_t anchor; ///< The last fix that had been steady.
    fg_clock_t clock;
    fg_clock_t previous_clock;
    int32_t drift_mm[3];
    int32_t astray_mm[3]; ///< Movement since the anchor that velocity does not explain.
    uint32_t accuracy_mm;
} fg_solution_t;

typedef struct {
    int32_t sum;
    int32_t base_q4;
    uint8_t count;
    uint8_t age;
} fg_gauge_t;

typedef struct {
    int16_t recent_rise_db_q8; ///< Of the power.
    int16_t jamming;
    int16_t spoofing;
    fg_gauge_t power;
    fg_gauge_t agc;
    fg_gauge_t noise;
} fg_front_end_t;

typedef struct {
    uint32_t no_room; ///< Observations of signals beyond FG_MAX_SIGNALS.
    uint32_t invalid; ///< Observations of an unknown system or band.
} fg_dropped_t;

typedef struct {
    uint8_t track_count;
    uint8_t idle_count;
    uint8_t secondary_count;
    uint8_t tap_channel_count;
    uint8_t eviction_cursor;
    uint8_t epoch_reports;    ///< So far in this epoch.
    uint8_t closing_reports;  ///< In the epoch that ended the last window.
    uint8_t expected_reports; ///< Zero if that varies.
    bool late;                ///< This epoch went on after its window had closed.
    bool started;
    bool open; ///< The window holds observations.
    bool due;
    fg_peaks_t peaks;
    int32_t interval_us; ///< Between the last two epochs.
    int64_t now_us;
    int64_t deadline_us;
    fg_dropped_t dropped;
    fg_ranges_t ranges;
    fg_sky_t sky;
    fg_solution_t solution;
    fg_front_end_t front_end;
    uint8_t buckets[FG_TRACK_BUCKETS];
    fg_tap_channel_t tap_channels[FG_MAX_TAP_CHANNELS];
    fg_track_t tracks[FG_MAX_SIGNALS];
} fg_monitor_t;

void fg_monitor_init(fg_monitor_t *self);

/// Takes placed reports in order until a window is due, and returns how many it took. Each
/// report's signals must lie within `signals`. Linear in the signals.
size_t fg_monitor_observe(fg_monitor_t *self, const fg_report_t *reports, size_t count,
                          const fg_signal_t *signals);

/// Whether fg_monitor_close() must be called before more can be observed.
bool fg_monitor_due(const fg_monitor_t *self);

/// Says that the latest epoch is complete, as when a live link falls quiet. If it was the window's
/// last, the window is due now instead of when the next epoch arrives.
void fg_monitor_end_epoch(fg_monitor_t *self);

/// Says that the stream has ended: a window that holds anything is due.
void fg_monitor_end_stream(fg_monitor_t *self);

/// Closes the window that is due. `baselines` comes from the latest verdict.
void fg_monitor_close(fg_monitor_t *self, fg_baselines_t baselines, fg_features_t *out);

#endif

/// The parts of the monitor, one for each kind of evidence. Private to the core.
///
/// Each `observe` adds to the open window. Each `close` writes that part's features, moves its
/// baselines if `learn`, and empties its share of the window.
#ifndef FG_PARTS_H
#define FG_PARTS_H

#include "fg_math.h"
#include "fg_monitor.h"

#define FG_NO_ELEVATION INT8_MIN
#define FG_MIN_SATELLITES 4 // A fix needs four, so an attack must forge four.
#define FG_LIGHT_MS_MM 299792458
// Ranges and fixes further apart than this are not neighbours.
#define FG_CONTINUITY_MS 2500
// Under an open sky even a small patch antenna hears its best three satellites this well.
#define FG_OPEN_SKY_DB FG_DB(44)
#define FG_LOST_DB FG_DB(-20) // The change of C/N0 that a lost signal counts as.

/// NULL if the signal is not held.
fg_track_t *fg_tracks_find(fg_monitor_t *self, uint8_t system, uint8_t band, uint8_t satellite);
/// Finds the signal or makes room for it; NULL if there is none.
fg_track_t *fg_tracks_claim(fg_monitor_t *self, const fg_signal_t *signal);
void fg_tracks_close(fg_monitor_t *self);

void fg_sky_observe(fg_track_t *track, const fg_signal_t *signal);
void fg_sky_observe_untracked(fg_sky_t *self, const fg_signal_t *signal);
void fg_sky_observe_list(fg_sky_t *self, uint8_t systems);
void fg_sky_close(fg_monitor_t *self, bool learn, int16_t *features);
void fg_sky_renew(fg_monitor_t *self);

/// Reads the C/N0 that fg_sky_close() has left in the tracks.
void fg_peers_close(const fg_monitor_t *self, int16_t *features);
/// Whether the track's C/N0 is recent enough to describe the sky now.
static inline bool fg_heard(const fg_track_t *track) {
    // Many receivers list their satellites only every fifth second.
    return track->band == FG_BAND_L1 && !track->cn0.lost && track->cn0.silent <= 5U;
}

/// Regional and geostationary systems show too few satellites, at too few elevations, to judge.
static inline bool fg_global_system(uint32_t system) {
    return system == FG_SYSTEM_GPS || system == FG_SYSTEM_GALILEO || system == FG_SYSTEM_BEIDOU ||
           system == FG_SYSTEM_GLONASS;
}

void fg_ranges_init(fg_ranges_t *self);
void fg_ranges_observe(fg_ranges_t *self, fg_track_t *track, const fg_signal_t *signal,
                       uint32_t t_us);
/// Nothing before is compared with anything after.
void fg_ranges_break(fg_monitor_t *self);
void fg_ranges_close(fg_monitor_t *self, bool learn, int16_t *features);

void fg_peaks_observe(fg_track_t *track, const fg_signal_t *signal);
void fg_peaks_close(fg_monitor_t *self, bool learn, int16_t *features);
void fg_peaks_renew(fg_monitor_t *self);

void fg_taps_observe(fg_monitor_t *self, fg_track_t *track, const fg_signal_t *signal);
/// Reads the other parts' features, and the C/N0 and drifts that they have left in the tracks.
void fg_taps_close(fg_monitor_t *self, fg_baselines_t baselines, int16_t *features);

void fg_solution_observe(fg_solution_t *self, const fg_report_t *report);
void fg_solution_break(fg_solution_t *self);
/// Reads the C/N0 features.
void fg_solution_close(fg_solution_t *self, int16_t *features);

void fg_front_end_init(fg_front_end_t *self);
void fg_front_end_observe(fg_front_end_t *self, const fg_report_t *report);
void fg_front_end_close(fg_front_end_t *self, bool learn, int16_t *features);

/// A baseline after one more window: the running mean while it is young, then a 16 s lag that moves
/// by at most `max_step` a window, so that the start of an attack cannot drag it along.
int32_t fg_learn(int32_t base, int32_t value, int32_t age, int32_t max_step);

/// Starts as zeros.
typedef struct {
    int16_t columns[4][FG_MAX_TAP_CHANNELS]; ///< One, east, north, and the value.
    int32_t count;
} fg_fit_t;

/// Leaves out a satellite of unknown elevation.
void fg_fit_add(fg_fit_t *self, int32_t elevation_deg, uint32_t azimuth_q8, int32_t value);
/// With satellites enough, writes two RMS values: the part that varies with east and north, and
/// the rest for each degree of freedom. What all have in common is in neither.
void fg_fit_solve(fg_fit_t *self, int16_t *explained_and_misfit);

/// The four highest values offered, highest first. Starts as zeros.
typedef struct {
    int16_t db_q8[4];
} fg_top_t;

void fg_top_offer(fg_top_t *self, int32_t db_q8);
static inline int32_t fg_top_level(const fg_top_t *self) {
    return (self->db_q8[0] + self->db_q8[1] + self->db_q8[2]) / 3;
}

void fg_ceiling_learn(fg_ceiling_t *self, int32_t level_db_q8);
/// Takes the next level as normal at once, without forgetting a higher one.
static inline void fg_ceiling_renew(fg_ceiling_t *self) { self->smooth_db_q8 = 0; }
/// Whether the ceiling has had time to settle under an open sky.
static inline bool fg_ceiling_known(const fg_ceiling_t *self) { return self->open_age >= 16U; }

#endif

// C/N0 against its own past: fades, rises, and systems that vanish.
#include <string.h>

#include "fg_parts.h"

#define MAX_CN0_DB FG_DB(70) // Far above any satellite: NMEA's 99 means "unknown".
#define MATURE_WINDOWS 5U
#define MAX_STEP_DB FG_DB10(3)
// Below this a signal comes and goes by itself, and its loss says nothing.
#define FIRM_DB FG_DB(30)
// A signal lost for this long has set or is behind something: it is no longer missed.
#define MISSED_WINDOWS 20U
#define HIGH_DEG 20 // Clear of the horizon's clutter and of any usual elevation mask.

FG_STATIC_ASSERT(cn0_sum_fits, (MAX_CN0_DB / 64 + 1) * FG_MAX_SAMPLES <= UINT16_MAX);

void fg_sky_observe(fg_track_t *track, const fg_signal_t *signal) {
    if ((signal->present & FG_SIGNAL_ELEVATION) != 0U) {
        track->elevation_deg = signal->elevation_deg;
    }
    if ((signal->present & FG_SIGNAL_CN0) != 0U && signal->cn0_dbhz_q8 <= MAX_CN0_DB &&
        track->cn0.count < FG_MAX_SAMPLES) {
        track->cn0.sum_dbhz_q2 =
            (uint16_t)(track->cn0.sum_dbhz_q2 + (signal->cn0_dbhz_q8 + 32) / 64);
        track->cn0.count++;
    }
}

void fg_sky_observe_untracked(fg_sky_t *self, const fg_signal_t *signal) {
    if (signal->band == FG_BAND_L1 && (signal->present & FG_SIGNAL_ELEVATION) != 0U &&
        signal->elevation_deg >= HIGH_DEG) {
        self->untracked_so_far[signal->system] = fg_older(self->untracked_so_far[signal->system]);
    }
}

static bool listed(const fg_sky_t *self, uint32_t system) {
    return (((uint32_t)self->listed_systems >> system) & 1U) != 0U;
}

void fg_sky_observe_list(fg_sky_t *self, uint8_t systems) {
    for (uint32_t system = 0U; (systems >> system) != 0; system++) {
        if (((uint32_t)(systems >> system) & 1U) != 0U) {
            // The most in any list of this window: raw measurements leave the untracked out.
            const int32_t before = listed(self, system) ? self->untracked[system] : 0;
            self->untracked[system] = (uint8_t)fg_max(before, self->untracked_so_far[system]);
            self->untracked_so_far[system] = 0U;
        }
    }
    self->listed_systems |= systems;
}

static void update(fg_track_cn0_t *cn0, bool system_listed, bool learn) {
    if (cn0->count > 0U) {
        cn0->dbhz_q8 = (int16_t)(cn0->sum_dbhz_q2 * 64 / cn0->count);
        cn0->silent = 0U;
        cn0->lost = false;
    } else {
        cn0->silent = fg_older(cn0->silent);
        // Not at the first miss: a list can straddle two windows.
        cn0->lost = cn0->lost || (system_listed && cn0->silent >= 2U);
        if (learn && cn0->silent >= MISSED_WINDOWS) {
            cn0->age = 0U;
        }
    }
    cn0->sum_dbhz_q2 = 0U;
    cn0->count = 0U;
}

/// Each system's strongest signals against that system's ceiling.
static void compare_systems(fg_sky_t *self, const fg_top_t *tops, bool learn, int16_t *features) {
    for (uint32_t system = 0U; system < FG_SYSTEM_COUNT; system++) {
        fg_ceiling_t *ceiling = &self->systems[system];
        const fg_top_t *top = &tops[system];
        // Only a complete list shows that a system has gone; otherwise a message was dropped.
        if (!listed(self, system)) {
            continue;
        }
        if (system == FG_SYSTEM_GPS && fg_ceiling_known(ceiling)) {
            features[FG_FEATURE_GPS_RISE_DB] = fg_narrow(fg_top_level(top) - ceiling->db_q8);
        } else if (system != FG_SYSTEM_GPS && ceiling->smooth_db_q8 >= FIRM_DB + FG_DB(5) &&
                   fg_global_system(system)) {
            features[FG_FEATURE_SYSTEM_LOSS_DB] = fg_narrow(
                fg_max(features[FG_FEATURE_SYSTEM_LOSS_DB], ceiling->smooth_db_q8 - top->db_q8[0]));
        }
        if (learn) {
            fg_ceiling_learn(ceiling, fg_top_level(top));
        }
    }
}

void fg_sky_close(fg_monitor_t *self, bool learn, int16_t *features) {
    fg_sky_t *sky = &self->sky;
    fg_top_t tops[FG_SYSTEM_COUNT];
    fg_top_t all = {{0}};
    int16_t changes_db_q8[FG_MAX_SIGNALS];
    int32_t change_count = 0;
    bool reported = sky->listed_systems != 0U;
    memset(tops, 0, sizeof tops);

    for (fg_track_t *track = self->tracks; track < self->tracks + self->track_count; track++) {
        fg_track_cn0_t *cn0 = &track->cn0;
        update(cn0, listed(sky, track->system), learn);
        if (track->band != FG_BAND_L1) {
            continue;
        }
        const bool heard = fg_heard(track);
        if (heard) {
            fg_top_offer(&tops[track->system], cn0->dbhz_q8);
            fg_top_offer(&all, cn0->dbhz_q8);
        }
        if (cn0->age >= MATURE_WINDOWS && (heard || (cn0->lost && cn0->base_dbhz_q8 >= FIRM_DB))) {
            changes_db_q8[change_count++] =
                (int16_t)(heard ? cn0->dbhz_q8 - cn0->base_dbhz_q8 : FG_LOST_DB);
        }
        reported = reported || cn0->silent == 0U;
        if (learn && cn0->silent == 0U) {
            cn0->base_dbhz_q8 =
                (int16_t)fg_learn(cn0->base_dbhz_q8, cn0->dbhz_q8, cn0->age, MAX_STEP_DB);
            cn0->age = fg_older(cn0->age);
        }
    }

    if (reported) {
        const int32_t level_db_q8 = fg_top_level(&all);
        features[FG_FEATURE_CN0_TOP_DB] = (int16_t)level_db_q8;
        features[FG_FEATURE_CN0_FOURTH_DB] = all.db_q8[FG_MIN_SATELLITES - 1];
        if (change_count >= FG_MIN_SATELLITES) {
            features[FG_FEATURE_CN0_CHANGE_DB] = (int16_t)fg_median(changes_db_q8, change_count);
        }
        if (fg_ceiling_known(&sky->all)) {
            features[FG_FEATURE_CN0_TOP_RISE_DB] = (int16_t)(level_db_q8 - sky->all.db_q8);
            features[FG_FEATURE_CN0_TOP_JITTER_DB] = sky->all.jitter_db_q8;
        }
        if (learn) {
            fg_ceiling_learn(&sky->all, level_db_q8);
        }
        compare_systems(sky, tops, learn, features);
        fg_sky_observe_list(sky, sky->listed_systems); // Some name them after the list.
        fg_peers_close(self, features);
    }
    sky->listed_systems = 0U;
    memset(sky->untracked_so_far, 0, sizeof sky->untracked_so_far);
}

void fg_sky_renew(fg_monitor_t *self) {
    for (fg_track_t *track = self->tracks; track < self->tracks + self->track_count; track++) {
        track->cn0.age = 0U;
    }
    memset(self->sky.systems, 0, sizeof self->sky.systems);
    fg_ceiling_renew(&self->sky.all);
}

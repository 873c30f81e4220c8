// C/N0 of the satellites against each other. A real sky is uneven, because antenna gain falls
// towards the horizon; signals from one transmitter arrive from one direction, and are alike.
#include <string.h>

#include "fg_parts.h"

#define MIN_PER_SYSTEM 3
// A system whose best signal is this far below another's mean is not from the same source.
#define PEER_SYSTEM_DB FG_DB(6)
// Beside a transmitter this strong, a few authentic signals linger far below the counterfeit ones.
#define OVERPOWERING_DB FG_DB(51)
#define STRAGGLER_DB FG_DB(12)
#define DROWNED_DB FG_DB(25) // A system this far below the best is tracking little but noise.
#define UNHEARD_SATELLITES 3
#define FAMILIAR_WINDOWS 60U
#define FAMILIAR_DB FG_DB(2)

typedef struct {
    int32_t sum_db_q4;
    int32_t squares_db_q8;
    int32_t count;
} tally_t;

typedef struct {
    tally_t all;
    tally_t stragglers;
    int32_t strongest_db_q8;
} system_t;

static void add(tally_t *tally, int32_t db_q8) {
    const int32_t db_q4 = db_q8 / 16;
    tally->sum_db_q4 += db_q4;
    tally->squares_db_q8 += db_q4 * db_q4;
    tally->count++;
}

static int32_t mean_db_q8(const tally_t *tally) { return tally->sum_db_q4 * 16 / tally->count; }

/// The sum of squared distances from the mean.
static int32_t variation_db_q8(const tally_t *tally) {
    const int32_t mean_db_q4 = tally->sum_db_q4 / tally->count;
    const int32_t rest_db_q4 = tally->sum_db_q4 - mean_db_q4 * tally->count;
    return tally->squares_db_q8 - mean_db_q4 * (tally->sum_db_q4 + rest_db_q4) -
           rest_db_q4 * rest_db_q4 / tally->count;
}

static int32_t count_unheard(const fg_sky_t *sky, const system_t *systems) {
    int32_t unheard = 0;
    int32_t strongest_db_q8 = DROWNED_DB;
    for (uint32_t system = 0U; system < FG_SYSTEM_COUNT; system++) {
        strongest_db_q8 = fg_max(strongest_db_q8, systems[system].strongest_db_q8);
    }
    for (uint32_t system = 0U; system < FG_SYSTEM_COUNT; system++) {
        if (fg_global_system(system) &&
            systems[system].strongest_db_q8 <= strongest_db_q8 - DROWNED_DB) {
            unheard += sky->untracked[system];
        }
    }
    return unheard;
}

static int16_t system_gap_db_q8(const system_t *systems) {
    const system_t *gps = &systems[FG_SYSTEM_GPS];
    int32_t gap_db_q8 = FG_ABSENT;
    for (const system_t *other = gps + 1; other < systems + FG_SYSTEM_COUNT; other++) {
        if (fg_min(gps->all.count, other->all.count) >= FG_MIN_SATELLITES) {
            gap_db_q8 = fg_max(gap_db_q8, gps->strongest_db_q8 - other->strongest_db_q8);
        }
    }
    return (int16_t)gap_db_q8;
}

static void drop_stragglers(system_t *system) {
    if (system->stragglers.count * 4 <= system->all.count) {
        system->all.sum_db_q4 -= system->stragglers.sum_db_q4;
        system->all.squares_db_q8 -= system->stragglers.squares_db_q8;
        system->all.count -= system->stragglers.count;
    }
}

static void describe(const fg_monitor_t *self, uint32_t peer_systems, int16_t *features) {
    int32_t count = 0;
    int32_t familiar = 0;
    int32_t tracked = 0;
    int32_t lowest_deg = INT8_MAX;
    for (const fg_track_t *track = self->tracks; track < self->tracks + self->track_count;
         track++) {
        if (fg_heard(track) && ((peer_systems >> track->system) & 1U) != 0U) {
            count++;
            familiar += track->cn0.age >= FAMILIAR_WINDOWS &&
                        fg_abs(track->cn0.dbhz_q8 - track->cn0.base_dbhz_q8) <= FAMILIAR_DB;
            tracked += track->software;
            lowest_deg = fg_min(lowest_deg, track->elevation_deg);
        }
    }
    features[FG_FEATURE_PEER_FAMILIAR_SHARE] = (int16_t)(familiar * 256 / count);
    features[FG_FEATURE_PEER_TRACKED_SHARE] = (int16_t)(tracked * 256 / count);
    if (lowest_deg != FG_NO_ELEVATION) {
        features[FG_FEATURE_PEER_LOWEST_DEG] = (int16_t)lowest_deg;
    }
}

void fg_peers_close(const fg_monitor_t *self, int16_t *features) {
    const fg_track_t *const end = self->tracks + self->track_count;
    system_t systems[FG_SYSTEM_COUNT];
    memset(systems, 0, sizeof systems);
    for (const fg_track_t *track = self->tracks; track < end; track++) {
        if (fg_heard(track) && fg_global_system(track->system)) {
            system_t *system = &systems[track->system];
            system->strongest_db_q8 = fg_max(system->strongest_db_q8, track->cn0.dbhz_q8);
            add(&system->all, track->cn0.dbhz_q8);
        }
    }
    for (const fg_track_t *track = self->tracks; track < end; track++) {
        system_t *system = &systems[track->system];
        if (track->cn0.dbhz_q8 < system->strongest_db_q8 - STRAGGLER_DB && fg_heard(track)) {
            add(&system->stragglers, track->cn0.dbhz_q8);
        }
    }

    const int32_t unheard = count_unheard(&self->sky, systems);
    features[FG_FEATURE_SYSTEM_GAP_DB] = system_gap_db_q8(systems);
    int32_t best_db_q8 = 0;
    for (system_t *system = systems; system < systems + FG_SYSTEM_COUNT; system++) {
        if (system->strongest_db_q8 >= OVERPOWERING_DB || unheard >= UNHEARD_SATELLITES) {
            drop_stragglers(system);
        }
        if (system->all.count >= MIN_PER_SYSTEM) {
            best_db_q8 = fg_max(best_db_q8, mean_db_q8(&system->all));
        }
    }

    tally_t peers = {0, 0, 0};
    int32_t variation = 0;
    uint32_t peer_systems = 0U;
    for (uint32_t system = 0U; system < FG_SYSTEM_COUNT; system++) {
        const tally_t *tally = &systems[system].all;
        if (tally->count >= MIN_PER_SYSTEM &&
            systems[system].strongest_db_q8 >= best_db_q8 - PEER_SYSTEM_DB) {
            peers.sum_db_q4 += tally->sum_db_q4;
            peers.count += tally->count;
            variation += variation_db_q8(tally);
            peer_systems |= 1U << system;
        }
    }
    features[FG_FEATURE_UNHEARD_COUNT] = (int16_t)unheard;
    features[FG_FEATURE_PEER_COUNT] = (int16_t)peers.count;
    if (peers.count > 0) {
        features[FG_FEATURE_PEER_LEVEL_DB] = (int16_t)mean_db_q8(&peers);
        features[FG_FEATURE_PEER_SPREAD_DB] =
            (int16_t)fg_sqrt((uint32_t)(fg_max(variation, 0) / peers.count) * 256U);
        describe(self, peer_systems, features);
    }
}

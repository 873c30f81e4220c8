// The table of signals: a chained hash over a fixed array.
#include <string.h>

#include "fg_parts.h"

// The count is one when a window opens, so this is two whole windows: one may be a dropped message.
#define IDLE_WINDOWS 3U

FG_STATIC_ASSERT(links_fit_a_byte, FG_MAX_SIGNALS < 256);

static uint8_t *bucket(fg_monitor_t *self, uint32_t system, uint32_t band, uint32_t satellite) {
    return &self->buckets[(satellite + 37U * (system * FG_BAND_COUNT + band)) % FG_TRACK_BUCKETS];
}

fg_track_t *fg_tracks_find(fg_monitor_t *self, uint8_t system, uint8_t band, uint8_t satellite) {
    for (uint8_t link = *bucket(self, system, band, satellite); link != 0U;) {
        fg_track_t *track = &self->tracks[link - 1U];
        if (track->satellite == satellite && track->system == system && track->band == band) {
            return track;
        }
        link = track->next;
    }
    return NULL;
}

static void mark_seen(fg_monitor_t *self, fg_track_t *track) {
    if (track->idle >= IDLE_WINDOWS) {
        self->idle_count--;
    }
    track->idle = 0U;
}

/// Frees an idle track if there is one, or else one of a secondary band, which there must be.
static fg_track_t *evict(fg_monitor_t *self) {
    fg_track_t *track;
    do {
        // The cursor goes on where it stopped, so a whole epoch's evictions cost about one lap.
        self->eviction_cursor = (uint8_t)((self->eviction_cursor + 1U) % FG_MAX_SIGNALS);
        track = &self->tracks[self->eviction_cursor];
    } while (self->idle_count > 0U ? track->idle < IDLE_WINDOWS : track->band == FG_BAND_L1);

    uint8_t *link = bucket(self, track->system, track->band, track->satellite);
    while (*link != self->eviction_cursor + 1U) {
        link = &self->tracks[*link - 1U].next;
    }
    *link = track->next;
    mark_seen(self, track);
    if (track->band != FG_BAND_L1) {
        self->secondary_count--;
    }
    memset(track, 0, sizeof *track);
    return track;
}

fg_track_t *fg_tracks_claim(fg_monitor_t *self, const fg_signal_t *signal) {
    fg_track_t *track = fg_tracks_find(self, signal->system, signal->band, signal->satellite);
    if (track != NULL) {
        mark_seen(self, track);
        return track;
    }
    const bool primary = signal->band == FG_BAND_L1;
    if (self->track_count < FG_MAX_SIGNALS) {
        track = &self->tracks[self->track_count++];
    } else if (self->idle_count > 0U || (primary && self->secondary_count > 0U)) {
        track = evict(self);
    } else {
        return NULL;
    }
    uint8_t *head = bucket(self, signal->system, signal->band, signal->satellite);
    track->next = *head;
    *head = (uint8_t)(track - self->tracks + 1);
    track->system = signal->system;
    track->band = signal->band;
    track->satellite = signal->satellite;
    track->elevation_deg = FG_NO_ELEVATION;
    track->cn0.silent = UINT8_MAX;
    if (!primary) {
        self->secondary_count++;
    }
    return track;
}

void fg_tracks_close(fg_monitor_t *self) {
    for (fg_track_t *track = self->tracks; track < self->tracks + self->track_count; track++) {
        track->idle = fg_older(track->idle);
        if (track->idle == IDLE_WINDOWS) {
            self->idle_count++;
        }
    }
}

#include "fg_parts.h"

#define LAG_WINDOWS 16

int32_t fg_learn(int32_t base, int32_t value, int32_t age, int32_t max_step) {
    if (age < LAG_WINDOWS / 2) {
        return base + (value - base) / (age + 1);
    }
    return base +
           fg_max(-max_step, fg_min((value - base) / fg_min(age + 1, LAG_WINDOWS), max_step));
}

void fg_top_offer(fg_top_t *self, int32_t db_q8) {
    int32_t place = 3;
    if (db_q8 <= self->db_q8[place]) {
        return;
    }
    for (; place > 0 && db_q8 > self->db_q8[place - 1]; place--) {
        self->db_q8[place] = self->db_q8[place - 1];
    }
    self->db_q8[place] = fg_narrow(db_q8);
}

void fg_ceiling_learn(fg_ceiling_t *self, int32_t level_db_q8) {
    // Quick until it has settled, so that leaving a hangar is over before the ceiling counts.
    const int32_t lag = self->smooth_db_q8 == 0 ? 1 : (fg_ceiling_known(self) ? 32 : 4);
    self->smooth_db_q8 = fg_narrow(self->smooth_db_q8 + (level_db_q8 - self->smooth_db_q8) / lag);
    self->jitter_db_q8 = fg_narrow(
        self->jitter_db_q8 + (fg_abs(level_db_q8 - self->smooth_db_q8) - self->jitter_db_q8) / 32);
    // It sinks by 0.2 dB a minute, about as fast as the best satellites set.
    self->db_q8 = fg_narrow(fg_max(self->db_q8 - 1, self->smooth_db_q8));
    self->open_age = self->db_q8 >= FG_OPEN_SKY_DB ? fg_older(self->open_age) : 0U;
}

#include "fg_guard.h"

#include <string.h>

// A hundred times the longest turn of the main loop.
#define HUNG_MS 500U
// Between the autopilot's own frames, and clear of any protocol that the guard does not know.
#define UPLINK_QUIET_MS 20U
// Corrections reach the autopilot by radio, in pieces; but not this far apart.
#define UNFINISHED_MS 1000U
#define BEAT_MS 1000U
#define REMINDER_BEATS 30U

enum { REQUEST_MESSAGE = 512, REQUEST_CAPABILITIES = 520, CLEAR = 31011, RESTORE = 31012 };
#define AUTOPILOT_VERSION_AS_FLOAT 0x43140000U // 148.0
#define AUTOPILOT_INVALID 8U
#define MODE_ARMED 0x80U

/// FNV-1a, which is not zero for zeros.
static uint32_t check_of(const fg_latch_t *latch) {
    uint32_t hash = 2166136261U;
    for (size_t i = 0U; i < offsetof(fg_latch_t, check); i++) {
        hash = (hash ^ ((const uint8_t *)latch)[i]) * 16777619U;
    }
    return hash;
}

static void remember(fg_guard_t *self) {
    fg_latch_t *latch = &self->latch;
    latch->baud = self->baud.locked ? self->baud.baud : latch->baud;
    latch->port = self->relay.port;
    latch->denying = self->denying;
    for (size_t i = 0U; i < FG_MESSAGE_COUNT; i++) {
        latch->ours[i] = self->relay.ours[i];
    }
    latch->check = check_of(latch);
    for (size_t i = 0U; i < 2U; i++) {
        *(volatile fg_latch_t *)&self->memory->copies[i] = *latch;
    }
}

static void recall(fg_guard_t *self, fg_fault_t fault) {
    fg_latch_t *latch = &self->latch;
    for (size_t i = 2U; i-- > 0U;) { // The first is the newer.
        if (self->memory->copies[i].check == check_of(&self->memory->copies[i])) {
            *latch = self->memory->copies[i];
            self->relay.port = latch->port;
        }
    }
    latch->fault = latch->fault != FG_FAULT_NONE ? latch->fault : (uint8_t)fault;
    for (size_t i = 0U; i < FG_MESSAGE_COUNT && latch->fault == FG_FAULT_NONE; i++) {
        self->relay.ours[i] = latch->ours[i];
    }
    self->denying = self->deny_gnss && latch->denying != 0U;
    self->verdict.state = latch->alarms != 0U ? FG_STATE_SPOOFED : FG_STATE_UNKNOWN;
    self->verdict.reasons = latch->alarms;
}

void fg_guard_init(fg_guard_t *self, fg_memory_t *memory, fg_fault_t fault, bool deny_gnss) {
    fg_input_t *inputs = self->inputs;
    self->memory = memory;
    self->deny_gnss = deny_gnss;
    self->setup.relay = &self->relay;
    for (size_t port = 0U; port < FG_PORT_COUNT; port++) {
        fg_ring_init(&inputs[port].copy, inputs[port].storage, FG_COPY_BYTES);
    }
    fg_line_init(&inputs[FG_PORT_RECEIVER].line, self->receiver_storage, FG_LINE_BYTES);
    fg_line_init(&inputs[FG_PORT_AUTOPILOT].line, self->command_storage, FG_COMMAND_BYTES);
    fg_line_init(&inputs[FG_PORT_MAVLINK].line, self->taps_storage, FG_TAPS_BYTES);
    fg_ring_init(&self->uplink, self->uplink_storage, sizeof self->uplink_storage);
    fg_relay_init(&self->relay);
    fg_mavlink_init(&self->mavlink);
    recall(self, fault);
    fg_baud_init(&self->baud, self->latch.baud);
    remember(self);
    if (self->denying) {
        // The rest of a fix that the reset has cut in two would go by unrecognised. Spoil it.
        fg_ring_put(&self->relay.out, 0U);
    }
}

/// What a ground station that has just begun to listen must not miss.
static void remind(fg_guard_t *self) {
    if (self->latch.fault != FG_FAULT_NONE) {
        fg_flags_fault(&self->mavlink, (fg_fault_t)self->latch.fault);
    }
    if (self->verdict.state == FG_STATE_SPOOFED) {
        fg_flags_headline(&self->mavlink, &self->verdict);
    }
    if (self->denying) {
        fg_flags_denial(&self->mavlink, true);
    }
}

void fg_guard_start(fg_guard_t *self) {
    if (self->latch.fault == FG_FAULT_NONE) {
        self->detecting = fg_detector_init(&self->detector);
        self->latch.fault = self->detecting ? FG_FAULT_NONE : FG_FAULT_SELF_TEST;
        fg_judge_restore(&self->detector.judge, self->latch.alarms);
    }
    for (size_t i = 0U; i < FG_MESSAGE_COUNT && !self->detecting; i++) {
        self->relay.ours[i] = 0U;
    }
    fg_flags_version(&self->mavlink, self->deny_gnss);
    self->beat_ms = self->now_ms - BEAT_MS;
}

static void set_denying(fg_guard_t *self, bool denying) {
    if (denying != self->denying) {
        self->denying = denying;
        fg_flags_denial(&self->mavlink, denying);
    }
}

static void change_verdict(fg_guard_t *self, const fg_verdict_t *verdict) {
    const bool alarm = verdict->state == FG_STATE_SPOOFED;
    const bool news = verdict->state != self->verdict.state ||
                      fg_reason_text(verdict->reasons) != fg_reason_text(self->verdict.reasons);
    fg_flags_change(&self->mavlink, verdict);
    if (news) {
        fg_flags_headline(&self->mavlink, verdict);
    }
    // After a restore, the same alarm does not cut GNSS again.
    if (alarm && self->latch.alarms == 0U) {
        set_denying(self, self->deny_gnss);
    }
    self->latch.alarms = alarm ? verdict->reasons : 0U;
    self->verdict = *verdict;
    remember(self);
}

static void follow_verdict(fg_guard_t *self) {
    fg_verdict_t verdict;
    while (self->detecting && fg_detector_next_change(&self->detector, &verdict)) {
        change_verdict(self, &verdict);
    }
}

static uint32_t extras(const fg_guard_t *self) {
    uint32_t mask = 0U;
    for (size_t i = 0U; i < FG_MESSAGE_COUNT; i++) {
        mask |= self->relay.ours[i] != 0U ? 1U << i : 0U;
    }
    return mask;
}

/// Sends one of the numbers, or all. They take turns, to spare a telemetry radio.
static void send_numbers(fg_guard_t *self, bool all) {
    static const char *const names[] = {"FG_FAULT",  "FG_DENYING", "FG_BAUD",
                                        "FG_EXTRAS", "FG_OVERRUN", "FG_ERRORS",
                                        "FG_MISSED", "FG_TIME",    "FG_BYTES"};
    const fg_input_t *inputs = self->inputs;
    const uint32_t values[] = {self->latch.fault,
                               self->denying,
                               self->baud.baud,
                               extras(self),
                               self->overruns + self->relay.out.dropped + self->uplink.dropped,
                               inputs[FG_PORT_RECEIVER].errors + inputs[FG_PORT_AUTOPILOT].errors,
                               inputs[0].copy.dropped + inputs[1].copy.dropped +
                                   inputs[2].copy.dropped,
                               fg_flags_milliseconds(self->detector.timeline.now_us),
                               inputs[FG_PORT_RECEIVER].bytes};
    const size_t count = sizeof names / sizeof names[0];
    for (size_t i = 0U; i < count; i++) {
        if (all || i == self->beats % count) {
            fg_flags_number(&self->mavlink, names[i], values[i], self->now_ms);
        }
    }
}

static void clear_alarm(fg_guard_t *self) {
    if (self->detecting) {
        fg_judge_clear(&self->detector.judge);
        follow_verdict(self);
    } else {
        change_verdict(self, &(const fg_verdict_t){0});
    }
}

static void obey(fg_guard_t *self, const fg_mavlink_message_t *order) {
    const uint32_t command = fg_get(order->payload + 28, 2U);
    const uint8_t system = order->payload[30];
    const uint8_t component = order->payload[31];
    const bool report =
        command == REQUEST_CAPABILITIES ||
        (command == REQUEST_MESSAGE && fg_get(order->payload, 4U) == AUTOPILOT_VERSION_AS_FLOAT);
    const bool known = report || command == CLEAR || command == RESTORE;
    // A command to all components is the others' business too, and theirs to refuse.
    if ((system != 0U && system != self->mavlink.system) ||
        (component != FG_MAVLINK_COMPONENT && (component != 0U || !known))) {
        return;
    }
    fg_flags_acknowledge(&self->mavlink, order, known);
    if (report) {
        fg_flags_version(&self->mavlink, self->deny_gnss);
        send_numbers(self, true);
    } else if (command == RESTORE) {
        set_denying(self, false);
    } else if (command == CLEAR && self->latch.alarms != 0U) {
        clear_alarm(self);
    }
}

static void hear_heartbeat(fg_guard_t *self, const fg_mavlink_message_t *beat) {
    if (beat->payload[5] == AUTOPILOT_INVALID ||
        (self->has_vehicle && beat->system != self->mavlink.system)) {
        return;
    }
    self->latch.armed = (beat->payload[6] & MODE_ARMED) != 0U;
    if (!self->has_vehicle) {
        self->has_vehicle = true;
        self->mavlink.system = beat->system;
        fg_flags_version(&self->mavlink, self->deny_gnss);
        remind(self);
    }
}

static void read_mavlink(fg_guard_t *self, const uint8_t *data, size_t size) {
    fg_mavlink_message_t message;
    for (size_t i = 0U; i < size; i++) {
        i += fg_mavlink_skip(&self->mavlink, data + i, size - i);
        if (i == size || !fg_mavlink_take(&self->mavlink, data[i], &message)) {
            continue;
        }
        if (message.kind == FG_MAVLINK_HEARTBEAT) {
            hear_heartbeat(self, &message);
        } else {
            obey(self, &message);
        }
        // Autopilots adopt a restored fix at once, true or not. In flight that takes its own order.
        set_denying(self, self->denying && (self->latch.alarms != 0U || self->latch.armed != 0U));
    }
}

static void take_frames(fg_guard_t *self, fg_port_t port, bool give_up, uint32_t now_ms) {
    fg_frame_t frame;
    while (fg_line_next(&self->inputs[port].line, give_up, &frame)) {
        if (port == FG_PORT_AUTOPILOT) {
            fg_baud_order(&self->baud, fg_setup_see_command(&self->setup, &frame, now_ms), now_ms);
            continue;
        }
        if (port == FG_PORT_RECEIVER) {
            fg_baud_hear_frame(&self->baud);
        }
        if (frame.kind == FG_FRAME_UBX && self->detecting) {
            if (port == FG_PORT_RECEIVER) {
                fg_setup_see_answer(&self->setup, &frame, self->baud.baud);
            }
            fg_detector_take_frame(&self->detector, frame.bytes, now_ms);
            follow_verdict(self);
        }
    }
}

static void read_port(fg_guard_t *self, fg_port_t port, uint32_t now_ms) {
    fg_input_t *input = &self->inputs[port];
    for (size_t left = fg_ring_span(&input->copy); left > 0U;) {
        const uint8_t *data = input->storage + input->copy.tail;
        const size_t size = fg_line_put(&input->line, data, left, now_ms);
        if (port == FG_PORT_MAVLINK) {
            read_mavlink(self, data, size);
        } else if (port == FG_PORT_RECEIVER) {
            const uint32_t errors = input->errors;
            fg_baud_hear(&self->baud, size, errors - self->counted_errors, now_ms);
            self->counted_errors = errors;
        }
        fg_ring_skip(&input->copy, size);
        input->bytes += (uint32_t)size;
        left -= size;
        take_frames(self, port, false, now_ms);
    }
    if (port != FG_PORT_RECEIVER && now_ms - input->line.heard_ms >= UNFINISHED_MS) {
        take_frames(self, port, true, now_ms);
    }
}

static void follow_baud(fg_guard_t *self, uint32_t now_ms) {
    // On a wire this is the rate that we have. Behind an emulator or an adapter it may not be.
    fg_baud_order(&self->baud, self->setup.reported_baud, now_ms);
    self->setup.reported_baud = 0U;
    if (fg_baud_garbled(&self->baud, now_ms)) {
        take_frames(self, FG_PORT_RECEIVER, true,
                    now_ms); // Good ones may wait behind a false start.
    }
    if (fg_baud_tick(&self->baud, now_ms)) {
        fg_setup_restart(&self->setup, now_ms);
    }
}

static void set_up_receiver(fg_guard_t *self, uint32_t now_ms) {
    const fg_input_t *autopilot = &self->inputs[FG_PORT_AUTOPILOT];
    uint8_t request[FG_MAX_REQUEST_BYTES];
    fg_setup_tick(&self->setup, self->baud.baud, self->inputs[FG_PORT_RECEIVER].bytes, now_ms);
    const size_t size = fg_setup_request(&self->setup, request);
    if (size > 0U && self->baud.ordered == 0U &&
        fg_line_quiet(&autopilot->line, UPLINK_QUIET_MS, now_ms)) {
        fg_board_lock();
        if (fg_ring_empty(&autopilot->copy)) { // It has not begun to speak since we looked.
            fg_ring_write(&self->uplink, request, size);
            fg_setup_sent(&self->setup, request, now_ms);
        }
        fg_board_unlock();
    }
}

static void show(const fg_guard_t *self, uint32_t now_ms) {
    // Each bit is an eighth of a second, for each fg_state_t.
    static const uint8_t blinks[] = {0x01U, 0xFFU, 0x0FU, 0x0FU, 0x55U};
    const bool alarm = self->latch.alarms != 0U;
    const uint32_t pattern = self->detecting || alarm ? blinks[self->verdict.state] : 0x05U;
    fg_board_set_pins(alarm, (pattern >> (now_ms / 128U % 8U) & 1U) != 0U);
}

static void beat(fg_guard_t *self, uint32_t now_ms) {
    self->beat_ms = now_ms;
    if (self->detecting) {
        self->verdict = self->detector.judge.verdict;
    }
    fg_flags_beat(&self->mavlink, &self->verdict, (fg_fault_t)self->latch.fault, now_ms);
    send_numbers(self, false);
    if (self->beats++ % REMINDER_BEATS == 0U) {
        remind(self);
    }
}

void fg_guard_poll(fg_guard_t *self) {
    const uint32_t now_ms = self->now_ms;
    self->stalled_ms = 0U;
    read_port(self, FG_PORT_AUTOPILOT, now_ms);
    read_port(self, FG_PORT_RECEIVER, now_ms);
    read_port(self, FG_PORT_MAVLINK, now_ms);
    if (now_ms == self->tick_ms) {
        return;
    }
    self->tick_ms = now_ms;
    follow_baud(self, now_ms);
    if (self->detecting) {
        set_up_receiver(self, now_ms);
        const bool heard = self->detector.has_receiver;
        fg_detector_tick(&self->detector, heard ? &self->inputs[FG_PORT_RECEIVER].line : NULL,
                         now_ms);
        follow_verdict(self);
    }
    if (now_ms - self->beat_ms >= BEAT_MS) {
        beat(self, now_ms);
    }
    remember(self);
    show(self, now_ms);
}

void fg_guard_receive(fg_guard_t *self, fg_port_t port, uint8_t byte, uint32_t errors) {
    if (port == FG_PORT_RECEIVER) {
        fg_relay_take(&self->relay, byte);
    } else if (port == FG_PORT_AUTOPILOT) {
        fg_ring_put(&self->uplink, byte);
    }
    fg_ring_put(&self->inputs[port].copy, byte);
    if (errors != 0U) {
        self->inputs[port].errors += errors & FG_LINE_ERROR;
        self->overruns += (errors & FG_LINE_OVERRUN) != 0U ? 1U : 0U;
    }
}

bool fg_guard_can_transmit(const fg_guard_t *self, fg_port_t port) {
    return !fg_ring_empty(port == FG_PORT_AUTOPILOT  ? &self->relay.out
                          : port == FG_PORT_RECEIVER ? &self->uplink
                                                     : &self->mavlink.out);
}

uint8_t fg_guard_transmit(fg_guard_t *self, fg_port_t port) {
    if (port == FG_PORT_AUTOPILOT) {
        return fg_denial_edit(&self->denial, fg_ring_get(&self->relay.out), self->denying);
    }
    return fg_ring_get(port == FG_PORT_RECEIVER ? &self->uplink : &self->mavlink.out);
}

bool fg_guard_tick(fg_guard_t *self) {
    self->now_ms++;
    fg_relay_tick(&self->relay);
    return ++self->stalled_ms < HUNG_MS;
}

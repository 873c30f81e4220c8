// Start-up, clocks, pins, interrupts and the watchdog, which the STM32F4 and F7 have in common.
//
//   Receiver   USART1  TX PA9   RX PA10      Alarm  PB0, high while it is latched
//   Autopilot  USART2  TX PA2   RX PA3       LED    PB1, high to light it
//   MAVLink    USART3  TX PB10  RX PB11
//
// The build defines FG_CRYSTAL_MHZ (zero for none), FG_MAVLINK_BAUD and FG_DENY_GNSS.
#include "stm32.h"

#include <string.h>

#include "fg_guard.h"

#define RCC_CR REGISTER(0x40023800U)
#define RCC_PLLCFGR REGISTER(0x40023804U)
#define RCC_CFGR REGISTER(0x40023808U)
#define RCC_AHB1ENR REGISTER(0x40023830U)
#define RCC_APB1ENR REGISTER(0x40023840U)
#define RCC_APB2ENR REGISTER(0x40023844U)
#define RCC_CSR REGISTER(0x40023874U)
#define RCC_CR_HSEON (1U << 16)
#define RCC_CR_HSERDY (1U << 17)
#define RCC_CR_CSSON (1U << 19)
#define RCC_CR_PLLON (1U << 24)
#define RCC_CR_PLLRDY (1U << 25)
#define RCC_PLLCFGR_PLLM 0x3FU
#define RCC_PLLCFGR_PLLN (0x1FFU << 6)
#define RCC_PLLCFGR_PLLP (3U << 16)
#define RCC_PLLCFGR_PLLSRC (1U << 22)
#define RCC_PLLCFGR_PLLQ (15U << 24)
#define RCC_CFGR_SW_PLL 2U
#define RCC_CFGR_SWS_PLL (2U << 2)
#define RCC_CFGR_PPRE1_DIV4 (5U << 10)
#define RCC_CFGR_PPRE2_DIV2 (4U << 13)
#define RCC_AHB1ENR_GPIOAEN (1U << 0)
#define RCC_AHB1ENR_GPIOBEN (1U << 1)
#define RCC_APB1ENR_USART2EN (1U << 17)
#define RCC_APB1ENR_USART3EN (1U << 18)
#define RCC_APB2ENR_USART1EN (1U << 4)
#define RCC_CSR_RMVF (1U << 24)
#define RCC_CSR_PORRSTF (1U << 27)
#define RCC_CSR_IWDGRSTF (1U << 29)
#define IWDG_KR REGISTER(0x40003000U)
#define IWDG_PR REGISTER(0x40003004U)
#define IWDG_RLR REGISTER(0x40003008U)
#define GPIOA 0x40020000U
#define GPIOB 0x40020400U
#define GPIO_MODER 0x00U
#define GPIO_PUPDR 0x0CU
#define GPIO_BSRR 0x18U
#define GPIO_AFR 0x20U
#define USART1 0x40011000U
#define USART2 0x40004400U
#define USART3 0x40004800U
#define USART1_IRQ 37U // The other two follow it.
#define SYSTICK_CTRL REGISTER(0xE000E010U)
#define SYSTICK_LOAD REGISTER(0xE000E014U)
#define SYSTICK_VAL REGISTER(0xE000E018U)
#define NVIC_ISER1 REGISTER(0xE000E104U)
#define NVIC_ICER1 REGISTER(0xE000E184U)
#define SCB_VTOR REGISTER(0xE000ED08U)
#define SCB_AIRCR REGISTER(0xE000ED0CU)

#define HSI_MHZ 16U
#define FULL_SPEED_HZ 168000000U
// Each takes five cycles or more at 16 MHz: over 60 ms, where a crystal starts in 2.
#define CLOCK_TRIES 200000U
// The watchdog counts 17 to 47 kHz over four, so this is 85 to 235 ms.
#define WATCHDOG_COUNTS 1000U
#define FAULT_MARK 0xFA170000U
#define EMULATED_BURST_BYTES 32U
#define PORT_IRQS (7U << (USART1_IRQ - 32U))

enum { OUTPUT = 1, ALTERNATE = 2, PULL_UP = 1, USART_FUNCTION = 7, ALARM_PIN = 0, LED_PIN = 1 };

extern uint8_t fg_bss_start[], fg_bss_end[], fg_stack_top[];

static const uint32_t usarts[FG_PORT_COUNT] = {USART1, USART2, USART3};
static fg_guard_t guard;
static uint32_t core_hz;
static bool emulated;
static volatile uint32_t burst_bytes;
static struct {
    fg_memory_t memory;
    volatile uint32_t fault;
} kept __attribute__((section(".kept")));

void fg_board_lock(void) { __asm__ volatile("cpsid i" ::: "memory"); }
void fg_board_unlock(void) { __asm__ volatile("cpsie i" ::: "memory"); }

void fg_board_set_pins(bool alarm, bool led) {
    REGISTER(GPIOB + GPIO_BSRR) =
        1U << (ALARM_PIN + (alarm ? 0 : 16)) | 1U << (LED_PIN + (led ? 0 : 16));
}

void fg_board_set_baud(fg_port_t port, uint32_t baud) {
    const uint32_t bus_divider = port == FG_PORT_RECEIVER ? 2U : 4U;
    const uint32_t bus_hz = core_hz == FULL_SPEED_HZ ? core_hz / bus_divider : core_hz;
    fg_chip_start_usart(usarts[port], (bus_hz + baud / 2U) / baud);
}

static bool await(const volatile uint32_t *status, uint32_t bits) {
    for (uint32_t tries = 0U; tries < CLOCK_TRIES; tries++) {
        if ((*status & bits) == bits) {
            return true;
        }
    }
    return false;
}

/// 168 MHz from the crystal; failing that, from the RC oscillator; failing that, its own 16 MHz.
static uint32_t start_clock(void) {
    bool crystal = false;
    if (FG_CRYSTAL_MHZ != 0) {
        RCC_CR |= RCC_CR_HSEON;
        crystal = await(&RCC_CR, RCC_CR_HSERDY);
        RCC_CR = crystal ? RCC_CR | RCC_CR_CSSON : RCC_CR & ~RCC_CR_HSEON;
    }
    // Down to 1 MHz, up to 336, and over two.
    RCC_PLLCFGR = (RCC_PLLCFGR & ~(RCC_PLLCFGR_PLLM | RCC_PLLCFGR_PLLN | RCC_PLLCFGR_PLLP |
                                   RCC_PLLCFGR_PLLSRC | RCC_PLLCFGR_PLLQ)) |
                  (crystal ? RCC_PLLCFGR_PLLSRC | FG_CRYSTAL_MHZ : HSI_MHZ) | 336U << 6 | 7U << 24;
    RCC_CR |= RCC_CR_PLLON;
    if (await(&RCC_CR, RCC_CR_PLLRDY)) {
        fg_chip_ready_flash();
        RCC_CFGR = RCC_CFGR_PPRE1_DIV4 | RCC_CFGR_PPRE2_DIV2;
        if (await(&FLASH_ACR, 5U)) {
            RCC_CFGR |= RCC_CFGR_SW_PLL;
        }
        if (await(&RCC_CFGR, RCC_CFGR_SWS_PLL)) {
            return FULL_SPEED_HZ;
        }
        RCC_CFGR = 0U;
    }
    return HSI_MHZ * 1000000U;
}

static void set_field(uint32_t address, uint32_t width, uint32_t index, uint32_t value) {
    const uint32_t shift = width * index;
    REGISTER(address) = (REGISTER(address) & ~(((1U << width) - 1U) << shift)) | value << shift;
}

/// RX is the pin after TX. The pull-ups keep an unplugged line idle.
static void connect_usart(uint32_t gpio, uint32_t tx_pin) {
    for (uint32_t pin = tx_pin; pin <= tx_pin + 1U; pin++) {
        set_field(gpio + GPIO_AFR + 4U * (pin / 8U), 4U, pin % 8U, USART_FUNCTION);
        set_field(gpio + GPIO_PUPDR, 2U, pin, PULL_UP);
        set_field(gpio + GPIO_MODER, 2U, pin, ALTERNATE);
    }
}

static void start_pins(void) {
    RCC_AHB1ENR |= RCC_AHB1ENR_GPIOAEN | RCC_AHB1ENR_GPIOBEN;
    RCC_APB1ENR |= RCC_APB1ENR_USART2EN | RCC_APB1ENR_USART3EN;
    RCC_APB2ENR |= RCC_APB2ENR_USART1EN;
    (void)RCC_APB2ENR; // A clock takes two bus cycles to start.
    connect_usart(GPIOA, 9U);
    connect_usart(GPIOA, 2U);
    connect_usart(GPIOB, 10U);
    set_field(GPIOB + GPIO_MODER, 2U, ALARM_PIN, OUTPUT);
    set_field(GPIOB + GPIO_MODER, 2U, LED_PIN, OUTPUT);
}

/// The hardware's watchdog is fed by the tick, which in turn watches the main loop.
static void start_watchdog(void) {
    SYSTICK_LOAD = core_hz / 1000U - 1U;
    SYSTICK_VAL = 0U;
    SYSTICK_CTRL = 7U;
    IWDG_KR = 0xCCCCU;
    IWDG_KR = 0x5555U;
    IWDG_PR = 0U;
    IWDG_RLR = WATCHDOG_COUNTS;
}

static fg_fault_t cause_of_reset(void) {
    const uint32_t flags = RCC_CSR;
    RCC_CSR = flags | RCC_CSR_RMVF;
    if ((flags & RCC_CSR_PORRSTF) != 0U) {
        memset(&kept, 0, sizeof kept); // RAM can outlast a short cut.
    }
    const uint32_t fault = kept.fault ^ FAULT_MARK;
    kept.fault = 0U;
    if ((flags & RCC_CSR_IWDGRSTF) != 0U) {
        return FG_FAULT_WATCHDOG;
    }
    return fault <= FG_FAULT_WATCHDOG ? (fg_fault_t)fault : FG_FAULT_NONE;
}

__attribute__((noreturn)) static void reset(fg_fault_t fault) {
    kept.fault = FAULT_MARK | fault;
    __asm__ volatile("dsb" ::: "memory");
    SCB_AIRCR = 0x05FA0004U;
    for (;;) {
    }
}

/// Sends what the USART can take, and asks it to interrupt only while more is waiting.
static void pump(fg_port_t port) {
    const uint32_t usart = usarts[port];
    bool waiting = fg_guard_can_transmit(&guard, port);
    while (waiting && (REGISTER(usart + fg_usart.status) & USART_TXE) != 0U) {
        REGISTER(usart + fg_usart.transmit) = fg_guard_transmit(&guard, port);
        waiting = fg_guard_can_transmit(&guard, port);
    }
    const uint32_t control = REGISTER(usart + fg_usart.control);
    if (waiting != ((control & USART_CR1_TXEIE) != 0U)) {
        REGISTER(usart + fg_usart.control) = control ^ USART_CR1_TXEIE;
    }
}

static void serve(fg_port_t port) {
    const uint32_t status = REGISTER(usarts[port] + fg_usart.status);
    if ((status & (USART_RXNE | USART_ORE)) != 0U) {
        const uint8_t byte = fg_chip_receive(usarts[port]);
        const uint32_t errors = ((status & USART_FE) != 0U ? FG_LINE_ERROR : 0U) |
                                ((status & USART_ORE) != 0U ? FG_LINE_OVERRUN : 0U);
        fg_guard_receive(&guard, port, byte, errors);
        if (port != FG_PORT_MAVLINK) {
            pump(port == FG_PORT_RECEIVER ? FG_PORT_AUTOPILOT : FG_PORT_RECEIVER);
        }
        // QEMU's lines have no baud rate, and can keep the main loop from ever running.
        if (emulated && ++burst_bytes >= EMULATED_BURST_BYTES) {
            NVIC_ICER1 = PORT_IRQS;
        }
    }
    if ((status & USART_TXE) != 0U && !emulated) {
        pump(port);
    }
}

void fg_on_receiver(void) { serve(FG_PORT_RECEIVER); }
void fg_on_autopilot(void) { serve(FG_PORT_AUTOPILOT); }
void fg_on_mavlink(void) { serve(FG_PORT_MAVLINK); }
void fg_on_crash(void) { reset(FG_FAULT_CRASH); }
/// The crystal has stopped, which is no fault of the detector's. The next start does without it.
void fg_on_clock_failure(void) { reset(FG_FAULT_NONE); }

void fg_on_tick(void) {
    IWDG_KR = 0xAAAAU;
    if (!fg_guard_tick(&guard)) {
        reset(FG_FAULT_WATCHDOG);
    }
    pump(FG_PORT_AUTOPILOT);
}

__attribute__((noreturn)) void fg_on_reset(void);

// All interrupts keep the priority that they start with, so none interrupts another. Faults that
// are not enabled arrive as hard faults.
__attribute__((section(".vectors"), used)) static const struct {
    uint8_t *stack_top;
    void (*handlers[15U + USART1_IRQ + FG_PORT_COUNT])(void);
} vectors = {fg_stack_top,
             {fg_on_reset, fg_on_clock_failure, fg_on_crash, [14] = fg_on_tick,
              [15U + USART1_IRQ] = fg_on_receiver, fg_on_autopilot, fg_on_mavlink}};

static void turn(void) {
    burst_bytes = 0U;
    NVIC_ISER1 = PORT_IRQS;
    fg_guard_poll(&guard);
    fg_board_lock();
    for (fg_port_t port = FG_PORT_RECEIVER; port < FG_PORT_COUNT; port++) {
        if (fg_guard_can_transmit(&guard, port)) {
            pump(port);
        }
    }
    if (burst_bytes < EMULATED_BURST_BYTES) {
        __asm__ volatile("wfi"); // An interrupt ends it even under the lock.
    }
    fg_board_unlock();
}

void fg_on_reset(void) {
    fg_board_lock();
    SCB_VTOR = (uint32_t)(uintptr_t)&vectors;
    memset(fg_bss_start, 0, (uintptr_t)fg_bss_end - (uintptr_t)fg_bss_start);
    // On a chip the RC oscillator is running now. QEMU has no RCC, and runs at full speed.
    emulated = RCC_CR == 0U;
    core_hz = emulated ? FULL_SPEED_HZ : start_clock();
    start_pins();
    fg_guard_init(&guard, &kept.memory, cause_of_reset(), FG_DENY_GNSS);
    fg_board_set_baud(FG_PORT_MAVLINK, FG_MAVLINK_BAUD);
    start_watchdog();
    NVIC_ISER1 = PORT_IRQS;
    fg_board_unlock();
    fg_guard_start(&guard);
    for (;;) {
        turn();
    }
}

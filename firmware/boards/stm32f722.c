// STM32F722, a Cortex-M7. Its pins and clocks are in stm32.c. The guard's RAM is all in the DTCM,
// which no cache stands before.
#include "stm32.h"

#define USART_CR1 0x00U
#define USART_BRR 0x0CU
#define USART_ISR 0x1CU
#define USART_ICR 0x20U
#define USART_RDR 0x24U
#define USART_TDR 0x28U
#define USART_CR1_UE (1U << 0)
#define SCB_CCR REGISTER(0xE000ED14U)
#define SCB_CCR_IC (1U << 17)
#define SCB_ICIALLU REGISTER(0xE000EF50U)

const fg_usart_layout_t fg_usart = {USART_ISR, USART_CR1, USART_TDR};

void fg_chip_ready_flash(void) {
    FLASH_ACR = 5U;
    SCB_ICIALLU = 0U;
    __asm__ volatile("dsb\n isb" ::: "memory");
    SCB_CCR |= SCB_CCR_IC;
    __asm__ volatile("dsb\n isb" ::: "memory");
}

void fg_chip_start_usart(uint32_t usart, uint32_t divisor) {
    REGISTER(usart + USART_CR1) = 0U; // The divisor can be written only while it is off.
    REGISTER(usart + USART_BRR) = divisor;
    REGISTER(usart + USART_CR1) = USART_CR1_UE | USART_CR1_RE | USART_CR1_TE | USART_CR1_RXNEIE;
}

uint8_t fg_chip_receive(uint32_t usart) {
    const uint8_t byte = (uint8_t)REGISTER(usart + USART_RDR);
    REGISTER(usart + USART_ICR) = USART_FE | USART_ORE;
    return byte;
}

// STM32F405, a Cortex-M4. Its pins and clocks are in stm32.c.
#include "stm32.h"

#define USART_SR 0x00U
#define USART_DR 0x04U
#define USART_BRR 0x08U
#define USART_CR1 0x0CU
#define USART_CR1_UE (1U << 13)
#define FLASH_ACR_PRFTEN (1U << 8)
#define FLASH_ACR_ICEN (1U << 9)
#define FLASH_ACR_DCEN (1U << 10)

const fg_usart_layout_t fg_usart = {USART_SR, USART_CR1, USART_DR};

void fg_chip_ready_flash(void) {
    FLASH_ACR = 5U | FLASH_ACR_PRFTEN | FLASH_ACR_ICEN | FLASH_ACR_DCEN;
}

void fg_chip_start_usart(uint32_t usart, uint32_t divisor) {
    REGISTER(usart + USART_BRR) = divisor;
    REGISTER(usart + USART_CR1) = USART_CR1_UE | USART_CR1_RE | USART_CR1_TE | USART_CR1_RXNEIE;
}

// Reading the data after the status clears the errors.
uint8_t fg_chip_receive(uint32_t usart) { return (uint8_t)REGISTER(usart + USART_DR); }

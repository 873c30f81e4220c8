/// What differs between the STM32 chips. stm32.c has all that they share.
#ifndef FG_STM32_H
#define FG_STM32_H

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(uintptr_t)(address))
#define FLASH_ACR REGISTER(0x40023C00U)

// The same bits on both kinds of USART.
#define USART_FE (1U << 1)
#define USART_ORE (1U << 3)
#define USART_RXNE (1U << 5)
#define USART_TXE (1U << 7)
#define USART_CR1_RE (1U << 2)
#define USART_CR1_TE (1U << 3)
#define USART_CR1_RXNEIE (1U << 5)
#define USART_CR1_TXEIE (1U << 7)

/// Offsets of a USART's registers.
typedef struct {
    uint8_t status;
    uint8_t control;
    uint8_t transmit;
} fg_usart_layout_t;

extern const fg_usart_layout_t fg_usart;

/// Readies the flash memory for 168 MHz at 2.7 V or more.
void fg_chip_ready_flash(void);

/// Starts a USART, or changes its rate. `divisor` is its clock over the baud rate.
void fg_chip_start_usart(uint32_t usart, uint32_t divisor);

/// Reads the received byte and clears the errors that came with it.
uint8_t fg_chip_receive(uint32_t usart);

#endif

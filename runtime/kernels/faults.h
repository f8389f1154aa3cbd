/* A stream's fault block, through which kernels tell of numbers on the device that are out of
 * range.
 *
 * It has a word for each kind of fault, which kernels only ever set to 1, so they need no atomics.
 * A row of 0xFF bytes follows, which is NaN in every type, and stands in for a page that is not
 * there. */
#ifndef AK_KERNELS_FAULTS_H
#define AK_KERNELS_FAULTS_H

#define FAULT_KV_LENS 0u
#define FAULT_Q_STARTS 1u
#define FAULT_K_STARTS 2u
#define FAULT_PAGE_TABLE 3u
#define FAULT_POSITIONS 4u
#define FAULT_TARGETS 5u
#define FAULT_LOGITS 6u
#define FAULT_STARTS 7u
#define FAULT_COUNT 8u

#define NAN_ROW_OFFSET 256u
#define NAN_ROW_BYTES 2304u
#define NAN_BITS 0x7FC00000u

#define report_fault(view, fault) store_u32(args.views[view].address + to_u64(4u * (fault)), 1u)

#endif

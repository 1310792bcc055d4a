/* Three GPUs behind NVML's C interface: a healthy GB200, one in MIG mode, and one that is lost.
   It has no memory call of version 2 if built with -DOLD, as old drivers have none. */
#include <stdio.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, LOST = 15, WRONG_VERSION = 25, HEALTHY = 1 };
typedef unsigned long long bytes;
struct pci { char legacy[16]; unsigned ids[5]; char bus[32]; };
struct memory { unsigned version; bytes total, reserved, free, used; };
struct fabric { unsigned version; unsigned char uuid[16]; unsigned status, clique; unsigned char state; };

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { *gpu = index + 1; return index == 2 ? LOST : OK; }
int nvmlDeviceGetUUID(long gpu, char *uuid, unsigned size) { snprintf(uuid, size, "GPU-%ld", gpu); return OK; }
int nvmlDeviceGetPciInfo_v3(long gpu, struct pci *pci) { strcpy(pci->bus, "00000008:0A:00.0"); return OK; }
int nvmlDeviceGetClockInfo(long gpu, unsigned kind, unsigned *mhz) { *mhz = kind == 1 ? 1965 : 0; return OK; }

int nvmlDeviceGetUtilizationRates(long gpu, unsigned *rates) {
  rates[0] = 87, rates[1] = 40;
  return gpu == HEALTHY ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMemoryInfo(long gpu, bytes *memory) {
  memory[0] = 1000, memory[1] = 100, memory[2] = 900;
  return gpu == HEALTHY ? OK : NO_PERMISSION;
}

#ifndef OLD
int nvmlDeviceGetMemoryInfo_v2(long gpu, struct memory *memory) {
  if (memory->version != 0x02000028) return WRONG_VERSION;
  *memory = (struct memory){memory->version, 1000, 50, 100, 850};
  return gpu == HEALTHY ? OK : NO_PERMISSION;
}

int nvmlDeviceGetGpuFabricInfoV(long gpu, struct fabric *fabric) {
  fabric->uuid[15] = 0xab, fabric->clique = 7, fabric->state = gpu == HEALTHY ? 3 : 2;
  return OK;
}
#endif

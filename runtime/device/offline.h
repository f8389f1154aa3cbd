/* What planning and recording do on an offline device, in place of building and running. */
#ifndef AK_DEVICE_OFFLINE_H
#define AK_DEVICE_OFFLINE_H

#include "device/handles.h"
#include "plan/design.h"

bool ak_device_is_offline(const ak_device *device);

ak_layout_source ak_offline_layouts(const ak_device *device);

/* Tells the caller of all the design's programs, or of none if one fails to compile. */
ak_status ak_offline_report_programs(const ak_device *device, const ak_design *design);

void ak_offline_report_launch(const ak_device *device, const ak_launch *launch);

#endif

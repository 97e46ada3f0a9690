<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<!-- Written for these tests, in nvidia-smi's layout. No real machine gave these figures. -->
<nvidia_smi_log>
	<driver_version>575.57.08</driver_version>
	<cuda_version>12.9</cuda_version>
	<attached_gpus>2</attached_gpus>
	<gpu id="00000000:3B:00.0">
		<product_name>NVIDIA A40</product_name>
		<product_architecture>Ampere</product_architecture>
		<serial>1234567890123</serial>
		<uuid>GPU-0a0a0a0a-1111-2222-3333-444444444444</uuid>
		<minor_number>3</minor_number>
		<gpu_recovery_action>Reset</gpu_recovery_action>
		<pci>
			<pci_bus_id>00000000:3B:00.0</pci_bus_id>
			<pci_gpu_link_info>
				<pcie_gen><max_link_gen>4</max_link_gen><current_link_gen>3</current_link_gen></pcie_gen>
				<link_widths><max_link_width>16x</max_link_width><current_link_width>8x</current_link_width></link_widths>
			</pci_gpu_link_info>
			<replay_counter>12</replay_counter>
			<tx_util>350 KB/s</tx_util>
			<rx_util>N/A</rx_util>
		</pci>
		<fan_speed>41 %</fan_speed>
		<performance_state>P2</performance_state>
		<clocks_event_reasons>
			<clocks_event_reason_gpu_idle>Not Active</clocks_event_reason_gpu_idle>
			<clocks_event_reason_sw_power_cap>Active</clocks_event_reason_sw_power_cap>
			<clocks_event_reason_hw_thermal_slowdown>Active</clocks_event_reason_hw_thermal_slowdown>
		</clocks_event_reasons>
		<clocks_event_reasons_counters>
			<clocks_event_reasons_counters_sw_power_cap>2500001 us</clocks_event_reasons_counters_sw_power_cap>
			<clocks_event_reasons_counters_sw_therm_slowdown>1000000 us</clocks_event_reasons_counters_sw_therm_slowdown>
			<clocks_event_reasons_counters_hw_therm_slowdown>500000 us</clocks_event_reasons_counters_hw_therm_slowdown>
		</clocks_event_reasons_counters>
		<fb_memory_usage>
			<total>46068 MiB</total><reserved>580 MiB</reserved><used>20000 MiB</used><free>25489 MiB</free>
		</fb_memory_usage>
		<utilization><gpu_util>97 %</gpu_util><memory_util>44 %</memory_util></utilization>
		<ecc_errors>
			<volatile>
				<sram_correctable>1</sram_correctable>
				<sram_uncorrectable_parity>2</sram_uncorrectable_parity>
				<sram_uncorrectable_secded>4</sram_uncorrectable_secded>
				<dram_correctable>8</dram_correctable>
				<dram_uncorrectable>16</dram_uncorrectable>
			</volatile>
		</ecc_errors>
		<remapped_rows>
			<remapped_row_corr>3</remapped_row_corr><remapped_row_unc>5</remapped_row_unc>
			<remapped_row_pending>Yes</remapped_row_pending><remapped_row_failure>No</remapped_row_failure>
		</remapped_rows>
		<temperature><gpu_temp>83 C</gpu_temp><memory_temp>N/A</memory_temp></temperature>
		<gpu_power_readings>
			<average_power_draw>291.25 W</average_power_draw>
			<instant_power_draw>299.50 W</instant_power_draw>
			<current_power_limit>300.00 W</current_power_limit>
		</gpu_power_readings>
		<module_power_readings><average_power_draw>999.00 W</average_power_draw></module_power_readings>
		<clocks><sm_clock>1605 MHz</sm_clock><mem_clock>7251 MHz</mem_clock></clocks>
		<max_clocks><sm_clock>1740 MHz</sm_clock></max_clocks>
		<processes>
			<process_info>
				<pid>4242</pid><type>C+G</type>
				<process_name>/home/zoë/secret-project/train</process_name>
				<used_memory>19990 MiB</used_memory>
			</process_info>
		</processes>
	</gpu>
	<gpu id="00000000:AF:00.0">
		<product_name>NVIDIA A40</product_name>
		<temperature><gpu_temp>Unknown Error</gpu_temp></temperature>
	</gpu>
</nvidia_smi_log>

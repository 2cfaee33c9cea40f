; CHECK: i64 @address_taken(i64 %unused)
define internal i64 @address_taken(i64 %unused) { ret i64 0 }
; CHECK: i64 @one_caller_reads(i64 %x)
define internal i64 @one_caller_reads(i64 %unused, i64 %x) { ret i64 %x }
; CHECK: void @fills(ptr %p)
define internal ptr @fills(ptr returned %p) {
  store ptr @address_taken, ptr %p
  ret ptr %p
}

; CHECK: i64 @entry(i64 %a, i64 %b, ptr %p)
; CHECK: call i64 @one_caller_reads(i64 %b)
define i64 @entry(i64 %a, i64 %b, ptr %p) {
  %ignored = call i64 @one_caller_reads(i64 %a, i64 %a)
  %read = call i64 @one_caller_reads(i64 %a, i64 %b)
  %same = call ptr @fills(ptr returned %p)
  ret i64 %read
}

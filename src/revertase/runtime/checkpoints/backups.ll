; Backups of the caller's memory, and the place of each thread's journal: see `marks.restarts`.

%list = type { ptr, i64, i64 }  ; the newest backup, whether one is missing, and the bytes promised
; The one before it, then the data, the size of an item and the number of axes, and where the pairs
; are. The copy follows. One of size 0 is for a handle: it has the field, and at the end the handle.
%backup = type { ptr, ptr, i64, i64, ptr }

@key = internal global [2 x i64] zeroinitializer
@promised = internal global i64 0
@numpys = internal constant [14 x i8] c"numpy.random._"

declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)
declare i32 @PyThread_tss_create(ptr)
declare ptr @PyThread_tss_get(ptr)
declare i32 @PyThread_tss_set(ptr, ptr)
declare void @NRT_incref(ptr)
declare void @NRT_decref(ptr)
declare i64 @revertase_tape_room()
declare void @revertase_tape_ask_for_huge_pages(ptr, i64)
declare i32 @strncmp(ptr, ptr, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define i32 @revertase_restart_create_key() {
entry:
  %status = call i32 @PyThread_tss_create(ptr @key)
  ret i32 %status
}

define ptr @revertase_restart_journal() {
entry:
  %journal = call ptr @PyThread_tss_get(ptr @key)
  ret ptr %journal
}

define i32 @revertase_restart_set_journal(ptr %journal) {
entry:
  %status = call i32 @PyThread_tss_set(ptr @key, ptr %journal)
  ret i32 %status
}

; NumPy's own bit generators keep all of their state at the end of the Python object.
define i64 @revertase_restart_generator_size(ptr %owner, ptr %state) {
entry:
  %type.at = getelementptr ptr, ptr %owner, i64 1
  %type = load ptr, ptr %type.at
  %name.at = getelementptr ptr, ptr %type, i64 3
  %name = load ptr, ptr %name.at
  %whole.at = getelementptr ptr, ptr %type, i64 4
  %whole = load i64, ptr %whole.at
  %order = call i32 @strncmp(ptr %name, ptr @numpys, i64 14)
  %is_numpys = icmp eq i32 %order, 0
  %low = ptrtoint ptr %owner to i64
  %start = ptrtoint ptr %state to i64
  %offset = sub i64 %start, %low
  %is_inside = icmp ult i64 %offset, %whole
  %is_known = and i1 %is_numpys, %is_inside
  %size = sub i64 %whole, %offset
  %answer = select i1 %is_known, i64 %size, i64 -1
  ret i64 %answer
}

; All that is promised stays within a quarter of what the limit leaves. That covers what a demand
; leaves out, and bounds how far the limit is passed if other threads take the room meanwhile.
define i64 @revertase_restart_promise(ptr %list, double %demand) {
entry:
  %room = call i64 @revertase_tape_room()
  %share = lshr i64 %room, 2
  %most = uitofp i64 %share to double
  %may_fit = fcmp olt double %demand, %most
  br i1 %may_fit, label %claim, label %refuse
claim:
  %bytes = fptoui double %demand to i64
  %before = atomicrmw add ptr @promised, i64 %bytes monotonic
  %after = add i64 %before, %bytes
  %fits = icmp ule i64 %after, %share
  br i1 %fits, label %grant, label %withdraw
grant:
  %fields = insertvalue %list { ptr null, i64 1, i64 0 }, i64 %bytes, 2
  store %list %fields, ptr %list
  ret i64 1
withdraw:
  atomicrmw sub ptr @promised, i64 %bytes monotonic
  br label %refuse
refuse:
  ret i64 0
}

define void @revertase_restart_exempt(ptr %tape, i64 %is_exempt) {
entry:
  %is_null = icmp eq ptr %tape, null
  br i1 %is_null, label %done, label %set
set:
  %overdraws.at = getelementptr i64, ptr %tape, i64 20
  store i64 %is_exempt, ptr %overdraws.at
  br label %done
done:
  ret void
}

; `pairs` must last as long as the list.
define void @revertase_restart_back_up(ptr %list, ptr %data, i64 %size, i64 %axes, ptr %pairs) {
entry:
  br label %next
next:
  %axis = phi i64 [ 0, %entry ], [ %following, %multiply ]
  %bytes = phi i64 [ %size, %entry ], [ %more, %multiply ]
  %is_last = icmp eq i64 %axis, %axes
  br i1 %is_last, label %weigh, label %multiply
multiply:
  %length.at = getelementptr [2 x i64], ptr %pairs, i64 %axis
  %length = load i64, ptr %length.at
  %more = mul i64 %bytes, %length
  %following = add i64 %axis, 1
  br label %next
weigh:
  %is_empty = icmp eq i64 %bytes, 0
  %is_absent = icmp eq ptr %data, null
  %is_nothing = or i1 %is_empty, %is_absent
  br i1 %is_nothing, label %done, label %allocate
allocate:
  %copy = call ptr @add(ptr %list, i64 %bytes, ptr %data, i64 %size, i64 %axes, ptr %pairs)
  %failed = icmp eq ptr %copy, null
  br i1 %failed, label %done, label %save
save:
  call ptr @transfer(ptr %data, i64 %size, i64 %axes, ptr %pairs, ptr %copy, i1 false)
  br label %done
done:
  ret void
}

define void @revertase_restart_hold(ptr %list, ptr %field) {
entry:
  %handle = load ptr, ptr %field
  %end = call ptr @add(ptr %list, i64 0, ptr %field, i64 0, i64 0, ptr %handle)
  %failed = icmp eq ptr %end, null
  br i1 %failed, label %done, label %hold
hold:
  call void @NRT_incref(ptr %handle)
  br label %done
done:
  ret void
}

; Newest first, so a field has its handle back before the bytes around it do.
define i64 @revertase_restart_restore(ptr %list, i64 %is_asked) {
entry:
  %head = load %list, ptr %list
  %newest = extractvalue %list %head, 0
  %is_partial = extractvalue %list %head, 1
  %bytes = extractvalue %list %head, 2
  atomicrmw sub ptr @promised, i64 %bytes monotonic
  %is_whole = xor i64 %is_partial, 1
  %both = and i64 %is_asked, %is_whole
  %puts_back = icmp ne i64 %both, 0
  br label %next
next:
  %this = phi ptr [ %newest, %entry ], [ %older, %free ]
  %is_over = icmp eq ptr %this, null
  br i1 %is_over, label %done, label %inspect
inspect:
  %fields = load %backup, ptr %this
  %older = extractvalue %backup %fields, 0
  %data = extractvalue %backup %fields, 1
  %size = extractvalue %backup %fields, 2
  %axes = extractvalue %backup %fields, 3
  %last = extractvalue %backup %fields, 4
  %is_handle = icmp eq i64 %size, 0
  br i1 %is_handle, label %handle, label %block
handle:
  br i1 %puts_back, label %exchange, label %release
exchange:
  %newer = load ptr, ptr %data
  store ptr %last, ptr %data
  br label %release
release:
  %spare = phi ptr [ %last, %handle ], [ %newer, %exchange ]
  call void @NRT_decref(ptr %spare)
  br label %free
block:
  br i1 %puts_back, label %load, label %free
load:
  %copy = getelementptr %backup, ptr %this, i64 1
  call ptr @transfer(ptr %data, i64 %size, i64 %axes, ptr %last, ptr %copy, i1 true)
  br label %free
free:
  call void @PyMem_RawFree(ptr %this)
  br label %next
done:
  ret i64 %both
}

; Returns the room for its copy, or null.
define internal ptr @add(ptr %list, i64 %bytes, ptr %data, i64 %size, i64 %axes, ptr %last) {
entry:
  %is_unknown = icmp slt i64 %bytes, 0
  br i1 %is_unknown, label %fail, label %allocate
allocate:
  %whole = add i64 %bytes, 40
  %new = call ptr @PyMem_RawMalloc(i64 %whole)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %link
link:
  call void @revertase_tape_ask_for_huge_pages(ptr %new, i64 %whole)
  %older = load ptr, ptr %list
  %one = insertvalue %backup poison, ptr %older, 0
  %two = insertvalue %backup %one, ptr %data, 1
  %three = insertvalue %backup %two, i64 %size, 2
  %four = insertvalue %backup %three, i64 %axes, 3
  %five = insertvalue %backup %four, ptr %last, 4
  store %backup %five, ptr %new
  store ptr %new, ptr %list
  %copy = getelementptr %backup, ptr %new, i64 1
  ret ptr %copy
fail:
  %is_partial.at = getelementptr %list, ptr %list, i64 0, i32 1
  store i64 1, ptr %is_partial.at
  ret ptr null
}

; Copies a block to or from packed bytes, and returns their end. An axis that continues a run, at
; either end of the pairs, becomes part of it.
define internal ptr @transfer(ptr %data, i64 %size, i64 %axes, ptr %pairs, ptr %copy, i1 %loads) noinline {
entry:
  %is_run = icmp eq i64 %axes, 0
  br i1 %is_run, label %run, label %inspect
run:
  %to = select i1 %loads, ptr %data, ptr %copy
  %from = select i1 %loads, ptr %copy, ptr %data
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %size, i1 false)
  %end = getelementptr i8, ptr %copy, i64 %size
  ret ptr %end
inspect:
  %fewer = sub i64 %axes, 1
  %rest = getelementptr [2 x i64], ptr %pairs, i64 1
  %first = load [2 x i64], ptr %pairs
  %length = extractvalue [2 x i64] %first, 0
  %stride = extractvalue [2 x i64] %first, 1
  %last.at = getelementptr [2 x i64], ptr %pairs, i64 %fewer
  %last = load [2 x i64], ptr %last.at
  %last.length = extractvalue [2 x i64] %last, 0
  %last.stride = extractvalue [2 x i64] %last, 1
  %first.joins = icmp eq i64 %stride, %size
  %last.joins = icmp eq i64 %last.stride, %size
  %joins = or i1 %first.joins, %last.joins
  br i1 %joins, label %join, label %row
join:
  %factor = select i1 %first.joins, i64 %length, i64 %last.length
  %others = select i1 %first.joins, ptr %rest, ptr %pairs
  %longer = mul i64 %size, %factor
  %joined = call ptr @transfer(ptr %data, i64 %longer, i64 %fewer, ptr %others, ptr %copy, i1 %loads)
  ret ptr %joined
row:
  %index = phi i64 [ 0, %inspect ], [ %following, %row ]
  %cursor = phi ptr [ %copy, %inspect ], [ %after, %row ]
  %distance = mul i64 %index, %stride
  %start = getelementptr i8, ptr %data, i64 %distance
  %after = call ptr @transfer(ptr %start, i64 %size, i64 %fewer, ptr %rest, ptr %cursor, i1 %loads)
  %following = add i64 %index, 1
  %is_over = icmp eq i64 %following, %length
  br i1 %is_over, label %done, label %row
done:
  ret ptr %after
}
